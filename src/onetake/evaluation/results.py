"""What an evaluation finds, as it is stored in `evaluation.json`."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError, model_validator

from onetake.data.windows import cache_key
from onetake.evaluation.copies.findings import Copies
from onetake.evaluation.intervals import Estimate
from onetake.evaluation.labels.effect import Effect
from onetake.models.weights import weights_digest
from onetake.pipeline import VideoPipeline
from onetake.pipeline.publishing import EVALUATION_FILE

CHECKPOINT_EVALUATIONS = "evaluations"  # of other weights than the published ones, named by their digest
EVALUATION_FORMAT_VERSION = 2


class Likeness(BaseModel, extra="allow"):
    """Of one set of clips to the real ones. `kernel` and `spread` are in units of the real spread."""

    kernel: Estimate
    density: float
    coverage: float
    spread: float
    spread_interval: Estimate | None = None


class Score(BaseModel):
    """R² and mean absolute error for a number, accuracy for a class."""

    clips: int
    r2: float | None = None
    error: float | None = None
    accuracy: float | None = None
    skill: Estimate | None = None  # R², or balanced accuracy scaled so that guessing gives 0


class Adherence(BaseModel):
    label: str
    judge: Literal["predictor", "measure"]
    real: Score | None  # the judge's own score, on held-out clips
    generated: Score


class UsefulnessStudy(BaseModel, extra="allow"):
    """An arm is what the predictor was trained on: real, synthetic, both, repeated or self-training."""

    label: str
    predictor: str
    metric: str  # the one that decides
    chance: float  # what guessing reaches in it
    augmented: str = ""  # the only class of the synthetic clips
    real_clips: int
    synthetic_clips: int
    test_clips: int
    test_patients: int
    fair: bool  # the generator saw no labelled clip that the predictor lacks
    scores: dict[str, dict[str, Estimate]]  # by arm, then by metric
    gains: dict[str, dict[str, Estimate]]  # of `both` over each arm without a generator, paired

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        if not (isinstance(stored, dict) and stored.get("amounts")) or "scores" in stored:
            return stored
        whole = stored["amounts"][-1]
        scores = {"real": whole["real"], "synthetic": stored["synthetic"], "both": whole["both"]}
        facts = {"real_clips": whole["clips"], "fair": not whole["generator_saw_more"]}
        return stored | facts | {"scores": scores, "gains": {"real": whole["gain"]}}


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


class Evaluation(BaseModel, extra="allow"):
    """One of format version 1 keeps the figures that are measured no more, as extra fields."""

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
    folds: int = 0  # how many are pooled here
    features: dict[str, str] = {}  # what each kind is
    trained_against: list[str] = []  # the kinds of features that the model may have learned to please
    told: dict[str, dict[str, Estimate]] = {}  # by frame or motion, then generated or reconstructed
    realism: dict[str, dict[str, Likeness]] = {}  # by kind, then generated, reconstructed or real
    ratios: dict[str, dict[str, Estimate]] = {}  # by seam, stutter, flicker or travel, then by set
    effects: list[Effect] = []
    adherence: list[Adherence] = []
    usefulness_studies: list[UsefulnessStudy] = []
    segmentation: SegmentationStudy | None = None
    completion: list[Completion] = []
    copies: Copies | None = None
    steps: list[Steps] = []

    @property
    def has_fair_network(self) -> bool:
        """Whether a pretrained network that training never met has looked at the frames."""
        return bool({"appearance", "video"} & self.features.keys() - {*self.trained_against})


def model_digest(pipe: VideoPipeline) -> str:
    """Changes with the weights of either network, and with the spec."""
    networks = [weights_digest(each.state_dict()) for each in pipe.components.values() if each]
    return cache_key(networks, pipe.spec.fingerprint())


def current_evaluation(run: Path, pipe: VideoPipeline) -> Evaluation | None:
    """The run's stored evaluation, if it can be read and describes these very weights."""
    digest = model_digest(pipe)
    for path in (run / EVALUATION_FILE, checkpoint_evaluation(run, digest)):
        with suppress(OSError, ValidationError, KeyError, TypeError):
            stored = Evaluation.model_validate_json(path.read_bytes())
            if stored.format_version <= EVALUATION_FORMAT_VERSION and stored.model_digest == digest:
                return stored
    return None


def checkpoint_evaluation(run: Path, digest: str) -> Path:
    return run / CHECKPOINT_EVALUATIONS / f"{digest}.json"
