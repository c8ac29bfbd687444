"""Files to frames and back, without torch."""
