"""EchoLVFM's trained models as pipelines: their Hub layout, and their Lightning runs."""

from pathlib import Path

from onetake.conditioning.labels import LabelColumn, LabelSchema
from onetake.conditioning.observed import ObservedFrames
from onetake.config.schema import FlowSettings
from onetake.config.tree import read_tree
from onetake.echolvfm.hydra_config import CONDITION, HydraConfig
from onetake.echolvfm.translate import unet_from_weights
from onetake.errors import ModelError
from onetake.models.weights import read_pl_state_dict, torch_load
from onetake.pipeline import ModelSpec, VideoPipeline
from onetake.pipeline.folder import fetch, find_model

FRAME_SIDE = 112  # of the videos that all their VAEs were made for
# Their files do not say how the label was distributed. This is a plausible clinical range.
EJECTION_FRACTION = LabelSchema(
    conditions=[LabelColumn(name=CONDITION, edges=[10, 85], mean=0, std=100)], cells=[[0, 1]]
)


def find_files(path: Path) -> tuple[Path, Path] | None:
    """The weights and the config, if `path` is a Hub layout, a Lightning checkpoint or a Lightning run."""
    if (path / "model.safetensors").is_file() and (path / "config.yaml").is_file():
        return path / "model.safetensors", path / "config.yaml"
    checkpoints = [path] if path.suffix == ".ckpt" else [*path.glob("*.ckpt"), *path.glob("*/*.ckpt")]
    if not checkpoints:
        return None
    if len(checkpoints) > 1:
        checkpoints = [each for each in checkpoints if each.name == "last.ckpt"] or checkpoints
    if len(checkpoints) > 1:
        raise ModelError(f"{path} holds several checkpoints. Name one: {', '.join(map(str, checkpoints))}")
    for folder in checkpoints[0].absolute().parents[:2]:
        if (config := folder / ".hydra" / "config.yaml").is_file():
            return checkpoints[0], config
    raise ModelError(f"{checkpoints[0]} needs its .hydra/config.yaml, beside it or one folder up.")


def import_model(weights: Path, config: Path) -> VideoPipeline:
    hydra = HydraConfig(read_tree(config))
    if weights.suffix == ".ckpt":
        flow_state = {key.removeprefix("model."): value for key, value in read_pl_state_dict(weights).items()}
    else:
        flow_state = torch_load(weights)
    state = {
        key.removeprefix("model."): value for key, value in flow_state.items() if key.startswith("model.")
    }
    network = unet_from_weights(
        hydra.section("model.kwargs"), state, hydra.get("flow.type"), flow_state.get("null_ehs")
    )
    flow, channels = hydra.flow, network.config.latent_channels
    if "null_ehs" in flow_state and not flow["label_dropout"]:  # the Hub layout does not say how often
        flow["label_dropout"] = FlowSettings().label_dropout
    factor = str(hydra.get("vae.resolution", "4f4")).rpartition("f")[2]
    side = int(hydra.number("model.init.sample_size", FRAME_SIDE // int(factor if factor.isdigit() else 4)))
    spec = ModelSpec(
        flow=FlowSettings(**flow),
        observe=ObservedFrames(**hydra.observe),
        labels=EJECTION_FRACTION,
        latent_channels=channels,
        time_factor=1,
        latent_mean=[0] * channels,
        latent_std=[1 / hydra.number("vae.scaling_factor", 1)] * channels,
        cells=[(side, side)],
        lengths=[hydra.frames],
        fps=None,
        # A run says whether it used statistics. The published models all did.
        decodable=hydra.has("dataset") and not hydra.get("dataset.normalise_latents"),
    )
    return VideoPipeline(network.eval(), None, spec)


def open_model(model: str | Path, revision: str | None = None) -> VideoPipeline:
    """One of Onetake's models or one of EchoLVFM's, from a folder or the Hub."""
    path = fetch(model, revision)
    theirs = None if find_model(path) else find_files(path)
    pipe = import_model(*theirs) if theirs else VideoPipeline.from_pretrained(path)
    pipe.origin = path.absolute()
    return pipe
