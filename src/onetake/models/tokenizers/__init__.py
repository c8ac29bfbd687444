"""Pixels to latents and back: our own VAEs, and those of diffusers."""
