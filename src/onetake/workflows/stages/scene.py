"""Which scene a run's matted tokenizer holds: always that of the run's own clips."""

from collections.abc import Sequence

import torch
from safetensors.torch import save
from torch import Tensor

from onetake.data.windows import WindowedClip
from onetake.models.pixels import to_unit_range
from onetake.models.tokenizers.matted import MattedVAE
from onetake.models.weights import torch_load
from onetake.run.fixed_camera import FEWEST_CLIPS, scene_picture
from onetake.run.opening import Run
from onetake.system.progress import say
from onetake.system.storage import atomic_file

FILE = "scene.safetensors"
SAME_WITHIN = 2  # levels of 255, on average


def scene_of(run: Run, clips: Sequence[WindowedClip]) -> Tensor:
    """uint8 (C, H, W). A given tokenizer's stands if it is the same, or if the clips are too few to tell."""
    picture = scene_picture(clips, run.frames)
    if not isinstance(run.tokenizer, MattedVAE):
        return picture
    held = ((run.tokenizer.scene.cpu() + 1) * 127.5).round()
    is_same = held.shape == picture.shape and (held - picture).abs().mean() <= SAME_WITHIN
    if is_same or sum(clip.entry.split == "train" for clip in clips) < FEWEST_CLIPS:
        return held.to(torch.uint8)
    say("The given tokenizer holds another scene, so this run's copy of it takes that of the clips.")
    return picture


def give_scene(run: Run, tokenizer: MattedVAE, clips: Sequence[WindowedClip]) -> None:
    """The run stores the picture, since the tokenizer is loaded anew each time and clips may be added."""

    def store() -> None:
        with atomic_file(run.folder / FILE) as partial:
            partial.write_bytes(save({"scene": scene_of(run, clips).contiguous()}))

    if not run.record.spec:
        run.devices.on_first(store)
    if (run.folder / FILE).exists():
        tokenizer.set_scene(to_unit_range(torch_load(run.folder, FILE)["scene"]))
