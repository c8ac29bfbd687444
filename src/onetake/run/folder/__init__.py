"""What a run stores about itself, and how it is found again."""
