"""All that sampling must know besides the weights. It holds no file name and no path."""

from torch import Tensor

from onetake.config import FlowSettings, ObserveSettings, Settings
from onetake.data.clusters import Clusters
from onetake.data.conditions import Schema
from onetake.models.tokenizer import LatentGrid

LINEAR_FLOW_STEPS = 25
CLUSTER_COLUMN = "(cluster)"


class ModelSpec(Settings):
    flow: FlowSettings
    observe: ObserveSettings
    labels: Schema
    clusters: Clusters | None = None
    latent_channels: int
    time_factor: int
    latent_mean: list[float]
    latent_std: list[float]
    """The generator sees (latent - mean) / std, per channel."""
    cells: list[tuple[int, int]]
    """The trained (height, width) in latent cells, commonest first."""
    lengths: list[int]
    """The trained frame counts, ascending. The last is the window."""
    fps: float | None
    crop: tuple[int, int, int, int] | None = None
    """What training kept of each source frame: x, y, width, height."""
    decodable: bool = True
    """False for an imported model until its latent statistics are given."""

    @property
    def grid(self) -> LatentGrid:
        """The latents' side of the grid, which holds with or without a tokenizer."""
        return LatentGrid(self.latent_channels, self.latent_channels, self.time_factor, 1)

    @property
    def columns(self) -> dict[str, int]:
        """The generator's label inputs in order, each with its categories, or 0 for a number."""
        cluster = {CLUSTER_COLUMN: self.clusters.most} if self.clusters else {}
        return dict(zip(self.labels.names, self.labels.category_counts, strict=True)) | cluster

    @property
    def window(self) -> int:
        return self.lengths[-1]

    @property
    def default_steps(self) -> int:
        return 1 if self.flow.type == "mean" else LINEAR_FLOW_STEPS

    def standardise(self, latents: Tensor) -> Tensor:
        """(..., C, T, H, W)"""
        return (latents - _per_channel(self.latent_mean, latents)) / _per_channel(self.latent_std, latents)

    def restore(self, standardised: Tensor) -> Tensor:
        return standardised * _per_channel(self.latent_std, standardised) + _per_channel(
            self.latent_mean, standardised
        )


def _per_channel(values: list[float], like: Tensor) -> Tensor:
    return like.new_tensor(values)[:, None, None, None]
