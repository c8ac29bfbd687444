"""What an evaluation finds, as it is stored in `evaluation.json`."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from onetake.data.windows import cache_key
from onetake.evaluation.copy_findings import Copies
from onetake.evaluation.effect import Effect
from onetake.evaluation.intervals import Estimate
from onetake.models.weights import weights_digest
from onetake.pipeline import VideoPipeline
from onetake.pipeline.publishing import EVALUATION_FILE

CHECKPOINT_EVALUATIONS = "evaluations"  # of other weights than the published ones, named by their digest
EVALUATION_FORMAT_VERSION = 1


class Likeness(BaseModel):
    """Of one set of clips to the real ones. `kernel` and `spread` are in units of the real spread."""

    kernel: Estimate
    frechet: Estimate
    density: float
    coverage: float
    spread: float
    spread_interval: Estimate | None = None


class Score(BaseModel):
    """R² and mean absolute error for a number, accuracy for a category."""

    clips: int
    r2: float | None = None
    error: float | None = None
    accuracy: float | None = None
    majority: float | None = None  # the accuracy of always naming the commonest category
    skill: Estimate | None = None  # 0 for a constant guess and 1 for a perfect one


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


class RealAmount(BaseModel):
    """By metric, the scores after training on this many real patients, without and with synthetic clips."""

    patients: int
    clips: int
    generator_saw_more: bool  # if so, `both` draws on real data that `real` lacks
    real: dict[str, Estimate]
    both: dict[str, Estimate]
    gain: dict[str, Estimate]  # both - real, on the same resamples


class UsefulnessStudy(BaseModel):
    label: str
    kind: str
    predictor: str
    metric: str  # the leading one
    chance: float  # what guessing reaches in it
    test_clips: int
    test_patients: int
    synthetic_clips: int
    synthetic: dict[str, Estimate]  # by metric, after training on synthetic clips alone
    amounts: list[RealAmount]  # rising


class SegmentationStudy(BaseModel):
    """Dice on held-out patients, of one small segmenter after training on each kind of pairs."""

    real: Estimate
    synthetic: Estimate
    both: Estimate
    gain: Estimate  # both - real, on the same resamples
    model: Estimate  # of the model's own segmenter, which draws the synthetic masks
    real_pairs: int
    synthetic_pairs: int
    steps: int
    test_clips: int
    test_patients: int


class Fidelity(BaseModel):
    psnr: float
    ssim: float


class Completion(BaseModel):
    keep: str  # as `sample --keep` takes it
    clips: int
    model: Fidelity
    repeat: Fidelity
    blend: Fidelity
    gain: Estimate | None = None  # the model's PSNR less that of blending


class Steps(BaseModel):
    steps: int
    clips: int
    seconds_per_clip: float
    kernel: dict[str, Estimate]  # by kind of features


class Evaluation(BaseModel):
    format_version: int = EVALUATION_FORMAT_VERSION
    model_digest: str | None = None
    checkpoint: str | None = None  # as it was asked for; None for the published model
    summary: list[str] = []  # holds no file name and no path
    verdict: str | None = None  # in an export, which lacks `copies`: why it must not be shared
    notes: list[str] = []  # what was left out, and why
    seed: int
    device: str
    reference: Literal["test", "val", "train", "folder"] | None = None
    reference_digest: str | None = None  # equal for evaluations against the same pictures
    real_clips: int = 0
    real_patients: int | None = None
    generated_clips: int = 0
    features: dict[str, str] = {}  # what each kind is
    realism: dict[str, dict[str, Likeness]] = {}  # by kind, then generated, reconstructed or real
    trained_against: list[str] = []  # the kinds whose network the model may have learned to please
    ratios: dict[str, dict[str, Estimate]] = {}  # by seam, flicker or travel, then by set
    effects: list[Effect] = []
    adherence: list[Adherence] = []
    usefulness: list[Usefulness] = []
    usefulness_studies: list[UsefulnessStudy] = []
    segmentation: SegmentationStudy | None = None
    completion: list[Completion] = []
    copies: Copies | None = None
    steps: list[Steps] = []


def model_digest(pipe: VideoPipeline) -> str:
    """Changes with the weights of either network, and with the spec."""
    networks = [weights_digest(each.state_dict()) for each in pipe.components.values() if each]
    return cache_key(networks, pipe.spec.fingerprint())


def current_evaluation(run: Path, pipe: VideoPipeline) -> Evaluation | None:
    """The run's stored evaluation, if it can be read and describes these very weights."""
    digest = model_digest(pipe)
    for path in (run / EVALUATION_FILE, checkpoint_evaluation(run, digest)):
        with suppress(OSError, ValidationError):
            stored = Evaluation.model_validate_json(path.read_bytes())
            if stored.format_version <= EVALUATION_FORMAT_VERSION and stored.model_digest == digest:
                return stored
    return None


def checkpoint_evaluation(run: Path, digest: str) -> Path:
    return run / CHECKPOINT_EVALUATIONS / f"{digest}.json"
