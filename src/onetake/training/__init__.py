"""One loop for tokenizer and generator, with its schedules and checkpoints."""
