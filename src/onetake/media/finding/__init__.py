"""Find the clips in a folder, and which files make one together."""
