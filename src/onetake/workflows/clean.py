"""The verb `clean`: remove what a run can make again, or can never use."""

import logging
import shutil
from pathlib import Path

from onetake.data.caches.store import Cache
from onetake.errors import DataError, OnetakeError, RunError
from onetake.run.evidence.clips import present_clips, read_run_config
from onetake.run.folder.checkpoint import STAGES
from onetake.run.folder.ownership import LOCK, locked
from onetake.system.ownership import is_held
from onetake.system.storage import size_of
from onetake.training.checkpoints import is_intact, newest_first, read_position, spare_checkpoints
from onetake.workflows.load import load

logger = logging.getLogger(__name__)


def clean(run: str | Path) -> int:
    """Returns the bytes that were freed. The run still samples, evaluates and continues as it did."""
    run = Path(run).expanduser()
    config = read_run_config(run, "Give the --out of `train`.")
    if is_held(run / LOCK):
        raise RunError(f"{run} is training. Clean it once that has stopped.")
    before = size_of(run)
    with locked(run):
        for stage in run.glob("checkpoints/*"):
            # `--checkpoint` can choose any of the generator's. The others' old ones are only backups.
            if stage.name not in STAGES and (saved := newest_first(stage)) and is_intact(saved[0]):
                for path in spare_checkpoints(stage, read_position(saved[0]), keep=1):
                    shutil.rmtree(path)
        try:
            if config.cache:
                raise DataError(f"Other runs may use {config.cache}.")
            real = present_clips(run, config, load(run, device="cpu"), with_labels=False)
        except OnetakeError as error:
            logger.warning("The cache is kept. %s", error)
        else:
            # Frames of clips that have left the data are the only ones that the copy screen still has.
            Cache(run / "cache/frames").remove({clip.key for clip in real.clips} if real else set())
            for name in ("latents", "masks") if real else ():
                (cache := Cache(run / "cache" / name)).remove(cache.keys())
    return max(before - size_of(run), 0)
