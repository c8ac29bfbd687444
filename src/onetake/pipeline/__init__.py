"""Tokenizer, generator and condition schema as one model: load it, save it, call it."""

from onetake.pipeline.output import VideoOutput
from onetake.pipeline.spec import ModelSpec
from onetake.pipeline.video_pipeline import VideoPipeline

__all__ = ["ModelSpec", "VideoOutput", "VideoPipeline"]
