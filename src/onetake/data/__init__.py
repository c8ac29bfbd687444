"""From files and a label table to batches."""
