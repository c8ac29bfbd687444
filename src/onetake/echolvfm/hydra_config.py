"""EchoLVFM's saved Hydra config as Onetake's settings."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from onetake.config.tree import Tree, leaves, nested
from onetake.echolvfm.translate import flow_settings, unet_shape
from onetake.errors import ConfigError, known_names

CONDITION = "EF_AL"
MASKINGS = {"uniform": "uniform", "geometric": "geometric", "1-frame": "one"}
LOSS_MASKS = {None: "valid", "pad": "valid", "pad_and_observed": "hidden"}


def is_echolvfm_config(tree: Mapping[str, Any]) -> bool:
    return "dataset" in tree or any(
        key.startswith(("model.kwargs.", "model.init.")) for key, _ in leaves(tree)
    )


@contextmanager
def _naming_the_key(key: str) -> Iterator[None]:
    try:
        yield
    except (OmegaConfBaseException, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise ConfigError(
            f"Cannot resolve EchoLVFM's {key} ({cause}). Write its value into the file."
        ) from None


class HydraConfig:
    """Reads values by dotted key. OmegaConf resolves `${...}`, but only in the values that are read."""

    def __init__(self, tree: Mapping[str, Any]) -> None:
        with _naming_the_key("config"):
            self.config = OmegaConf.create(dict(tree))
        if str(self.get("model.type")).lower() != "unet":
            raise ConfigError(f"EchoLVFM's model.type must be unet, not {self.get('model.type')}.")

    def get(self, key: str, default: Any = None) -> Any:
        with _naming_the_key(key):
            value = OmegaConf.select(self.config, key)
            if OmegaConf.is_config(value):
                value = OmegaConf.to_container(value, resolve=True)
        return default if value is None else value

    def has(self, key: str) -> bool:
        return key in self.config

    def section(self, name: str) -> Tree:
        return {key: value for key, value in self.get(name, {}).items() if value is not None}

    def number(self, key: str, default: float) -> float:
        try:
            return float(self.get(key, default))
        except (TypeError, ValueError):
            raise ConfigError(f"EchoLVFM's {key} must be a number, not {self.get(key)!r}.") from None

    @property
    def frames(self) -> int:
        return int(self.number("dataset.max_frames", self.number("model.init.num_frames", 32)))

    @property
    def flow(self) -> Tree:
        keywords = {"uncond_prob": self.number("trainer.uncond_prob", 0), **self.section("flow.kwargs")}
        return flow_settings(self.get("flow.type"), keywords)

    @property
    def observe(self) -> Tree:
        frames = self._choice("dataset.masking_distribution", MASKINGS, "uniform")
        loss = self._choice("trainer.loss_mask", LOSS_MASKS, None)
        return {"share": 1.0, "frames": frames, "loss": loss, "exact": False}

    def settings(self, training_clips: int) -> Tree:
        """Their epochs become steps, which depend on the number of clips."""
        accumulate = int(self.number("trainer.kwargs.accumulate_grad_batches", 1))
        batch_size = int(self.number("dataset.batch_size", 2)) * accumulate
        steps_per_epoch = -(-training_clips // max(batch_size, 1))
        epochs = self.number("trainer.kwargs.max_epochs", 1000)
        is_cosine = str(self.get("trainer.lr_scheduler")).lower() == "cosineannealing"
        dotted = {
            "preset": "echolvfm",
            "data.condition": [CONDITION],
            "data.frames": self.frames,
            "data.standardise": "per_channel" if self.get("dataset.normalise_latents") else "off",
            "data.latent_scale": self.number("vae.scaling_factor", 1),
            "data.sample_posterior": self.get("dataset.add_eps_to_train_latents", True),
            "model.type": "unet",
            "model.unet": unet_shape(self.section("model.kwargs")),
            "flow": self.flow,
            "observe": self.observe,
            "train.steps": int(epochs * steps_per_epoch),
            "train.batch_size": batch_size,
            "train.accumulate": accumulate,
            "train.lr": self.number("trainer.lr", 5e-5),
            "train.previews": round(epochs / max(self.number("sample.every_n_epochs", epochs), 1)),
            "train.schedule.lr_type": "COSINE" if is_cosine else "FIXED",
            "train.schedule.warmup_iters": int(self.number("trainer.warmup_epochs", 0) * steps_per_epoch),
        }
        return nested(dotted)

    def _choice(self, key: str, known: Mapping[Any, str], default: str | None) -> str:
        value = self.get(key, default)
        if not isinstance(value, str | None) or value not in known:
            raise ConfigError(f"Unknown {key} '{value}'. {known_names(str(value), filter(None, known))}")
        return known[value]
