"""Every verb on the stand-in accelerator. Prints the operators that ran there, as JSON."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import stand_in
import torch
import transformers

import onetake
from onetake.config.sample_options import SampleOptions
from onetake.system.hardware import pick_device
from onetake.workflows.sample import sample

clips, folder = map(Path, sys.argv[1:3])
clips = shutil.copytree(clips, folder / "clips")
for path in sorted(clips.glob("*.mp4")):
    frames = onetake.read_video(path).frames
    np.save(mask_file := path.with_name(f"{path.stem}_gt.npy"), np.uint8(frames[..., 0] > 160))
    path.with_suffix(".txt").write_text(f"a {'short' if len(frames) < 10 else 'long'} clip")
run, network = folder / "run", folder / "dinov2"
config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=4)
transformers.Dinov2Model(config).save_pretrained(network)
options = {"preset": "tiny", "condition": ["ef", "view"], "masks": "{stem}_gt"}
quiet = {"workers": 0, "train.previews": 0, "tokenizer.train.previews": 0}

# Without its kernels the device is listed and cannot compute, as a V100 is under pip's default torch.
assert torch.accelerator.current_accelerator(check_available=True).type == stand_in.NAME
assert pick_device("auto").type == "cpu"

with stand_in.Constructors(), stand_in.Factories():
    onetake.train(clips, run, steps=2, set=quiet, **options)
    onetake.train(clips, run, steps=3)
    pipe = onetake.load(run)
    assert pipe.device.type == stand_in.NAME
    made = pipe(2, frames=12, steps=2, guidance=2).frames
    sample(run, folder / "samples", SampleOptions(from_=clips / "06.mp4", keep="every:4"))
    sample(run, folder / "screened", SampleOptions(no_copies=True, checkpoint="last"))
    sample(run, folder / "fitted", SampleOptions(mask=mask_file, prompt=pipe.spec.text and "a long clip"))
    pipe(source=frames, strength=0.4, conditions={"ef": 30}, loop=True)
    onetake.evaluate(run, count=2, features=network)
    onetake.export(run, folder / "export")
    settings = quiet | {"model.type": "unet", "detail.time_share": 0, "masks.time_share": 0, "text.share": 0}
    onetake.train(clips, folder / "unet", steps=1, set=settings, **options)
    for stored in sorted(Path(__file__).parents[1].glob("stored/v2-features/*/export")):
        onetake.load(stored)(1)

on_cpu = onetake.load(folder / "export", device="cpu")(2, frames=12, steps=2, guidance=2).frames
assert np.abs(made.astype(int) - on_cpu).max() <= 1
print(json.dumps(sorted(operator.name().removeprefix("aten::") for operator in stand_in.used_operators)))
