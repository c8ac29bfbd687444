"""What an imported EchoLVFM model lacks, and how a run or a user supplies it.

Its files hold no latent statistics. Until it has them its spec is not `decodable`, and standardising
only applies EchoLVFM's `vae.scaling_factor`.
"""

from collections.abc import Sequence
from pathlib import Path

from onetake.conditioning.labels import LabelSchema
from onetake.config.tree import Tree
from onetake.echolvfm.latents import read_statistics
from onetake.echolvfm.unet import EchoLVFMUNet
from onetake.errors import ConfigError, ModelError
from onetake.pipeline import ModelSpec, VideoPipeline


def _scaling_factor(spec: ModelSpec) -> float:
    return 1 / spec.latent_std[0]


def with_statistics(spec: ModelSpec, path: Path) -> ModelSpec:
    if spec.decodable:
        raise ConfigError("This model needs no latent statistics, or has its own. Leave --latent-stats out.")
    mean, std = read_statistics(path)
    if len(mean) != spec.latent_channels:
        raise ModelError(
            f"{path} is for {len(mean)} channels, and the model's latents have {spec.latent_channels}."
        )
    scaled = (std / _scaling_factor(spec)).tolist()
    return spec.model_copy(update={"latent_mean": mean.tolist(), "latent_std": scaled, "decodable": True})


def settings_to_measure_statistics(spec: ModelSpec) -> Tree:
    """For a run that starts from this model: it measures them as EchoLVFM does."""
    if spec.decodable:
        return {}
    return {"data": {"standardise": "per_channel", "latent_scale": _scaling_factor(spec)}}


def inherited_labels(initial: VideoPipeline, columns: Sequence[str]) -> LabelSchema:
    """The label of EchoLVFM's network is the ejection fraction, whatever a table calls it."""
    schema = initial.spec.labels
    if isinstance(initial.generator, EchoLVFMUNet) and len(columns) == 1:
        return LabelSchema(conditions=[schema.conditions[0].model_copy(update={"name": columns[0]})])
    return schema
