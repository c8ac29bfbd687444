"""The parts of the verb `sample`: what it reads, and the folder that it writes."""
