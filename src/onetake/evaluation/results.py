"""What an evaluation finds, as it is stored in `evaluation.json`."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from onetake.data.windows import cache_key
from onetake.evaluation.copy_findings import Copies
from onetake.models.weights import weights_digest
from onetake.pipeline import VideoPipeline

EVALUATION_FILE = "evaluation.json"
EVALUATION_FORMAT_VERSION = 1


class Estimate(BaseModel):
    """With its 95% interval."""

    value: float
    low: float
    high: float


class Likeness(BaseModel):
    """Of one set of clips to the real ones. `kernel` and `spread` are in units of the real spread."""

    kernel: Estimate
    frechet: Estimate
    density: float
    coverage: float
    spread: float


class Score(BaseModel):
    """R² and mean absolute error for a number, accuracy for a category."""

    clips: int
    r2: float | None = None
    error: float | None = None
    accuracy: float | None = None
    majority: float | None = None  # the accuracy of always naming the commonest category


class Adherence(BaseModel):
    label: str
    judge: Literal["predictor", "measure"]
    real: Score | None  # the judge's own score, on held-out clips
    generated: Score


class Usefulness(BaseModel):
    """On held-out clips, the predictor's score after training on equally many clips of each kind."""

    label: str
    trained_on: int
    synthetic: Score
    real: Score


class Fidelity(BaseModel):
    psnr: float
    ssim: float


class Completion(BaseModel):
    keep: str  # as `sample --keep` takes it
    clips: int
    model: Fidelity
    repeat: Fidelity
    blend: Fidelity


class Steps(BaseModel):
    steps: int
    clips: int
    seconds_per_clip: float
    kernel: dict[str, Estimate]  # by kind of features


class Evaluation(BaseModel):
    format_version: int = EVALUATION_FORMAT_VERSION
    model_digest: str | None = None
    summary: list[str] = []  # holds no file name and no path
    notes: list[str] = []  # what was left out, and why
    seed: int
    device: str
    reference: Literal["test", "val", "train", "folder"] | None = None
    real_clips: int = 0
    generated_clips: int = 0
    features: dict[str, str] = {}  # what each kind is
    realism: dict[str, dict[str, Likeness]] = {}  # by kind, then generated, reconstructed or real
    adherence: list[Adherence] = []
    usefulness: list[Usefulness] = []
    completion: list[Completion] = []
    copies: Copies | None = None
    steps: list[Steps] = []


def model_digest(pipe: VideoPipeline) -> str:
    """Changes with the weights of either network, and with the spec."""
    networks = [weights_digest(each.state_dict()) for each in pipe.components.values() if each]
    return cache_key(networks, pipe.spec.fingerprint())


def current_evaluation(run: Path, pipe: VideoPipeline) -> Evaluation | None:
    """The run's stored evaluation, if it can be read and describes these very weights."""
    try:
        stored = Evaluation.model_validate_json((run / EVALUATION_FILE).read_bytes())
    except (OSError, ValidationError):
        return None
    known = stored.format_version <= EVALUATION_FORMAT_VERSION
    return stored if known and stored.model_digest == model_digest(pipe) else None
