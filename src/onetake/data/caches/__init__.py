"""Decoded frames, latents and masks on disk, so that each is computed once."""
