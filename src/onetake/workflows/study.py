"""The verb `study`: write a blinded real-or-generated test for readers, or score their answers."""

import logging
from collections.abc import Sequence
from pathlib import Path

from onetake.data.windows import playback_rate
from onetake.errors import ConfigError
from onetake.evaluation.reader_study.clips import choose_clips
from onetake.evaluation.reader_study.files import KEY_FILE, PAGE_FILE, Key, read_answers, read_key
from onetake.evaluation.reader_study.page import study_page
from onetake.evaluation.reader_study.scoring import Scores, score, score_tables
from onetake.evaluation.report.paper import write_results
from onetake.evaluation.results import model_digest
from onetake.run.evidence.clips import clips_of_run, read_run_config
from onetake.system.storage import check_unused, new_folder, write_json, write_text
from onetake.workflows.load import load

logger = logging.getLogger(__name__)


def study(
    folder: str | Path,
    *,
    out: str | Path | None = None,
    count: int | None = None,
    answers: str | Path | Sequence[str | Path] | None = None,
    checkpoint: str | int | None = None,
    seed: int | None = None,
    device: str = "auto",
) -> Path | Scores:
    """From a run, write `out/study.html` for readers and `out/key.json` for you, and return the page's path.

    With `answers`, the files that readers saved, `folder` is such a study, and its scores are returned.
    `out` is then optional, and takes them as CSV and LaTeX.

    count: how many clips a reader sees, half of them real. By default 100, or as many as the real ones allow.
    seed: fixes the clips. Their order is always new, so that no reader can work it out.
    """
    path, target = Path(folder).expanduser(), None if out is None else Path(out).expanduser()
    if target:
        check_unused(target)
    if answers is not None:
        for name, value in {"count": count, "checkpoint": checkpoint, "seed": seed}.items():
            if value is not None:
                raise ConfigError(f"--{name} is for writing a study. Leave it out with --answers.")
        files = [answers] if isinstance(answers, str | Path) else answers
        return _score(path, [Path(file).expanduser() for file in files], target)
    if target is None:
        raise ConfigError("Give --out to write a study from a run, or --answers to score one.")
    if count is not None and (count < 2 or count % 2):
        raise ConfigError(f"Half of the clips are real, so --count must be even and at least 2, not {count}.")
    return _write(path, target, count, checkpoint, seed or 0, device)


def _write(
    run: Path, out: Path, count: int | None, checkpoint: str | int | None, seed: int, device: str
) -> Path:
    config = read_run_config(run, "Give a run, or score a study with --answers.")
    pipe = load(run, device=device, checkpoint=checkpoint)
    if (real := clips_of_run(run, config, pipe)) is None:
        raise ConfigError(f"{run} was trained on latents, so it has no real clips to show to readers.")
    shown, notes = choose_clips(pipe, real, count, seed)
    key = Key(model_digest=model_digest(pipe), seed=seed, notes=notes, clips=[origin for origin, _ in shown])
    page = study_page(key.study, [frames for _, frames in shown], playback_rate(real.data, real.clips))
    with new_folder(out) as folder:
        write_text(folder / PAGE_FILE, page)
        write_json(folder / KEY_FILE, key.model_dump(mode="json"))
    for note in (*notes, "The page holds real clips. Share it only as you would share the data."):
        logger.warning("%s", note)
    return out / PAGE_FILE


def _score(folder: Path, files: Sequence[Path], out: Path | None) -> Scores:
    key = read_key(folder)
    scores = score(key, read_answers(files, key))
    if out:
        with new_folder(out) as written:
            write_results(written, scores.summary, score_tables(scores), {})
            write_json(written / "scores.json", scores.model_dump(mode="json"))
    return scores
