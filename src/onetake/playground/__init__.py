"""A model in the browser, on Gradio."""

from onetake.playground.server import serving

__all__ = ["serving"]
