"""Typed settings."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class FlowSettings(Settings):
    type: Literal["mean", "linear"] = "mean"
    """`mean` is MeanFlow, which samples in one step. `linear` is flow matching, which needs many."""
    output: Literal["clean", "velocity"] = "clean"
    """What the network predicts: the clean latent or the velocity."""
    tangent: Literal["predicted", "sample"] = "predicted"
    """MeanFlow differentiates along the predicted velocity (improved MeanFlow) or the sample's."""
    times: Literal["logit_normal", "uniform"] = "logit_normal"
    """The distribution of training times."""
    time_mean: float = 0.8
    """Mean of the times' logit. Higher is nearer to noise."""
    time_std: float = Field(1.0, gt=0)
    """Standard deviation of the times' logit."""
    instant_share: float = Field(0.5, ge=0, le=1)
    """Share of MeanFlow rows that learn the instantaneous velocity (h = 0)."""
    full_jump_share: float = Field(0.0, ge=0, le=1)
    """Share of the other rows that jump all the way to the data (r = 0)."""
    weight_power: float = Field(1.0, ge=0)
    """p in each row's weight 1 / (error + weight_eps)^p."""
    weight_eps: float = Field(1e-3, gt=0)
    """See `weight_power`."""
    reconstruction_weight: float = Field(0.0, ge=0)
    """Weight of EchoLVFM's extra error on the implied clean latent."""
    label_dropout: float = Field(0.1, ge=0, le=1)
    """Share of rows trained without labels."""
    max_guidance: float = Field(1.0, ge=1)
    """MeanFlow learns guidance weights from 1 to this. 1 is off, and saves up to two passes a step."""
    unlabelled_blend: float = 0.0
    """Share of the unlabelled prediction mixed into labelled rows' velocity (EchoLVFM's 1 - w)."""
    noise_std: float = Field(1.0, gt=0)
    """Standard deviation of the noise."""
