"""Typed settings. An unknown key or a value out of range is refused at construction."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

RUN_FORMAT_VERSION = 3
MAX_SIDE = 16_384

LOCAL_PATHS = (
    "data.path",
    "data.labels",
    "data.joined_labels",
    "data.latent_stats",
    "tokenizer.source",
    "init",
    "cache",
)

# Upper limits lie far above any real use. They turn a slip into a refusal, where it would grind on.
MOST, MOST_BLOCKS, MOST_VIEWS, MOST_THREADS, MOST_MINUTES = 2**20, 1024, 1000, 1024, 10_000_000

Count = Annotated[int, Field(gt=0, le=MOST)]
CountOrZero = Annotated[int, Field(ge=0, le=MOST)]
Beta = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class DataSettings(Settings):
    path: str = ""
    """The folder or file of clips."""
    include: list[str] = []
    """Globs on paths relative to `path`. Only these files are taken, even those that look like masks."""
    exclude: list[str] = []
    """Globs of files that are left out."""
    use_layout: bool = True
    """Leave out masks and stills beside the cines, and use the labels and splits that the folder gives."""
    labels: str | None = None
    """The label table. By default those that are found among the clips."""
    joined_labels: list[str] = []
    """Further tables, joined by clip or by a column that they share."""
    file_column: str | None = None
    """The column that names the clips. By default it is told from its name or its cells."""
    from_path: str | None = None
    """A pattern that takes columns from the paths, such as `patient_{patient}_{site}`."""
    masks: str | None = None
    """A pattern that names each clip's mask, such as `{stem}_gt`, or a table of outlines."""
    caption: str | None = None
    """A column of free text. By default a clip's caption is the `.txt` file of its name, if there is one."""
    unknown: list[str] = []
    """Codes for a missing label, as `999` or `ef=999`. `ef=` gives `ef` no such code, and `''` no column."""
    condition: list[str] = []
    """Columns of the table that steer the generator."""
    group: str | None = None
    """A column, such as the patient, whose clips stay on one side of the split."""
    val_fraction: float | None = Field(default=None, ge=0, lt=1)
    """Share held out when no split is given. By default a tenth, or up to a fifth to reach 20 clips."""
    fold: str | None = None
    """`K/N`: patients are dealt into N folds, and the Kth is the test split. A given split is ignored."""
    size: int = Field(default=64, ge=8, le=MAX_SIDE)
    """Side of a square of the wanted area. [The default](planning.md#the-default-size) follows the budget."""
    buckets: str | None = None
    """A bucket preset to use instead of buckets built from `size`."""
    frames: Count = 17
    """The longest window trained on."""
    fps: float | None = Field(default=None, ge=0.001, le=1_000_000)
    """Clips are resampled to this rate. Null keeps each clip's own frames."""
    crop: tuple[CountOrZero, CountOrZero, Count, Count] | None = None
    """x, y, width and height of the part to keep, in the source's pixels."""
    auto_crop: bool = False
    """Cut each clip to its own scan region, as `--crop auto` does."""
    keep_text: bool | None = False
    """Leave burned-in text in the frames. Null in a run from before it was blanked, which keeps it too."""
    channels: Literal[1, 3] = 3
    """1 for grey, 3 for colour. Chosen from the clips unless given."""
    max_windows: Count = 32
    """The most windows taken from one clip, spread over its length."""
    views: int = Field(default=0, ge=0, le=MOST_VIEWS)
    """Augmentations: zoomed and shifted copies of each training clip. By default they follow the budget."""
    flip_views: bool = False
    """Mirror half of those copies."""
    reverse_views: bool = False
    """Reverse time in half of those copies."""
    latent_stats: str | None = None
    """For a folder of EchoLVFM latents: their scaling file. By default they are measured."""
    latent_scale: float = Field(default=1.0, gt=0)
    """The generator sees standardised latents times this."""
    standardise: Literal["jointly", "per_channel", "off"] = "jointly"
    """Latents lose each channel's mean, and are divided by one spread or by each channel's."""
    sample_posterior: bool = False
    """For a folder of EchoLVFM latents: train on draws from the posterior, not on its mean."""

    @field_validator("fold")
    @classmethod
    def _check_fold(cls, fold: str | None) -> str | None:
        parts = re.fullmatch(r"([1-9]\d{0,5})/([1-9]\d{0,5})", fold or "", re.ASCII)
        if fold is not None and not (parts and max(int(parts[1]), 2) <= int(parts[2])):
            raise ValueError("a fold is K/N, such as 2/5, with K from 1 to N and N at least 2")
        return fold

    @property
    def blanks_text(self) -> bool:
        return self.keep_text is False

    @property
    def burned_in_text(self) -> Literal["blanked", "kept", "unchecked"]:
        return "blanked" if self.blanks_text else "kept" if self.keep_text else "unchecked"


class ScheduleSettings(Settings):
    lr_type: str = "LINEAR"
    """`FIXED`, `STEP`, `EXPSTEP`, `COSINE` or `LINEAR`. The last two reach 0 at the end of the budget."""
    warmup_type: str | Literal[False] = "LINEAR"
    """`NO`, `CONST`, `LINEAR` or `EXP`."""
    warmup_iters: NonNegativeInt = 50
    """Updates of warm-up."""
    warmup_factor: NonNegativeFloat = 0.1
    """The factor on the rate at which warm-up starts."""
    decay_factor: NonNegativeFloat = 0.1
    """For the step types: the factor of each decay."""
    decay_step: PositiveInt | list[PositiveInt] | None = None
    """For the step types: the period of decays, or the updates at which they happen."""


class TrainSettings(Settings):
    steps: PositiveInt | None = None
    """Budget in updates."""
    batch_size: Count = 32
    """Clips per update at the largest shape, over all devices. Smaller shapes get more."""
    accumulate: Count = 1
    """Passes that each device splits its rows into, to save memory."""
    optimizer: Literal["muon", "adamw"] = "muon"
    """`muon` runs Muon on the hidden matrices and AdamW on the rest."""
    lr: float = Field(default=5e-3, gt=0)
    """Peak learning rate."""
    betas: tuple[Beta, Beta] = (0.9, 0.95)
    """AdamW's betas."""
    weight_decay: NonNegativeFloat = 0.01
    """Decoupled decay of the hidden matrices."""
    schedule: ScheduleSettings = ScheduleSettings()
    """The schedule of each optimizer that has none in `schedules`."""
    schedules: dict[str, ScheduleSettings] = {}
    """Schedules by optimizer name: `muon`, `adamw`."""
    clip: float = Field(default=1.0, gt=0)
    """Limit on the gradient's norm."""
    ema: Share = 0.03
    """The saved weights average about this last share of the updates. 0 is off."""
    keep: Literal["best", "last"] = "best"
    """Which weights become the model: those that did best on held-out clips, or the last."""
    freeze: list[str] = []
    """Parts that do not learn, by name or pattern, such as `encoder` or `blocks.[01]`."""
    lora_rank: CountOrZero = 0
    """Above 0, learn LoRA adapters of this rank instead of the weights loaded by `init`."""
    validations: Count = 10
    """Validations over the budget."""
    previews: CountOrZero = 4
    """Previews over the budget."""


class ShortTrainSettings(Settings):
    """Of a small network, whose optimizer is fixed."""

    steps: PositiveInt | None = None
    """Budget in updates."""
    batch_size: Count = 16
    """Rows per update, over all devices."""
    accumulate: Count = 1
    """Passes that each device splits its rows into, to save memory."""
    lr: float = Field(default=5e-3, gt=0)
    """Peak learning rate."""
    previews: CountOrZero = 1
    """Previews over the budget."""

    def in_full(self, **fixed: Any) -> TrainSettings:
        return TrainSettings.model_validate({"validations": 1, "keep": "last"} | self.model_dump() | fixed)


class WarmUpSettings(Settings):
    warmup_iters: NonNegativeInt = 50
    """Updates of warm-up. The rate then falls in a straight line."""


class TokenizerTrainSettings(ShortTrainSettings):
    batch_size: Count = 32
    """Frames per update, over all devices."""
    schedule: WarmUpSettings = WarmUpSettings()
    """Its warm-up."""
    freeze: list[str] = []
    """Parts that do not learn, such as `encoder`."""
    validations: Count = 10
    """Validations over the budget."""


class TokenizerSettings(Settings):
    source: str | None = None
    """A folder or Hub id to load instead of training."""
    scaled: bool = True
    """Apply a diffusers VAE's own latent scaling. Off when `init` was trained on EchoLVFM's latents."""
    space_factor: Literal[4, 8, 16, 32, 64] = 16
    """Compression of each side. By default it [follows the size](planning.md#the-default-size)."""
    latent_channels: Count = 12
    """Numbers per latent cell."""
    width: int = Field(default=128, ge=16, le=MOST, multiple_of=16)
    """Channels at the latent level. The finer levels have fewer."""
    augment: bool = False
    """Also resize, crop and mirror the frames. It helps only if the tokenizer is to serve other data."""
    time_share: float = Field(default=0.2, gt=0, lt=1)
    """The tokenizer's share of a budget in minutes."""
    train: TokenizerTrainSettings = TokenizerTrainSettings()
    """Its training. Without `minutes`, `steps` defaults to the generator's, up to 20,000."""


class UNetSettings(Settings):
    widths: list[Count]
    """Channels of each level, finest first."""
    heads: list[Count]
    """Attention heads of each level."""
    transformer_layers: list[Count]
    """Transformer layers in each attention block of each level."""
    down_attention: list[bool]
    """Which levels attend on the way down."""
    up_attention: list[bool]
    """Which levels attend on the way up, coarsest first."""
    layers_per_block: Count = 2
    """Residual blocks of each level."""
    echolvfm: Literal["mean", "linear"] | None = None
    """Set by `init` for a network imported from EchoLVFM."""
    valid_channel: bool = False
    """Whether that network has EchoLVFM's padding channel."""


class ModelSettings(Settings):
    type: str = "convnet"
    """The generator's backbone: `convnet` or `unet`."""
    conditions: list[str] = []
    """Names of [further kinds of condition](architecture.md#a-condition) that your own code registers."""
    width: int = Field(default=64, ge=32, le=MOST, multiple_of=32)
    """The size dial. Depth, heads and the U-Net's levels follow from it."""
    depth: int | None = Field(default=None, gt=0, le=MOST_BLOCKS)
    """The convnet's blocks, if not the dial's."""
    unet: UNetSettings | None = None
    """The U-Net's levels, if not the dial's."""
    guess_labels: bool = True
    """Guess a label that a quarter of the training clips lack, if a small network can read it."""
    retired: dict[str, int] = {}
    """Set for a backbone that a stored model brings: the sizes and switches that it was built with."""
    recompute_activations: bool = False
    """Activation checkpointing: less memory for about a third more time."""


class ObserveSettings(Settings):
    share: Share = 0.3
    """Share of training rows that are shown some of their frames."""
    frames: Literal["mixed", "uniform", "geometric", "one"] = "mixed"
    """Which ones. `mixed` is one frame, every nth, a prefix or a random set; the others are EchoLVFM's."""
    loss: Literal["valid", "hidden"] = "valid"
    """Whether the loss counts all valid frames or the hidden ones only."""
    exact: bool = True
    """Samples hold observed frames as they were given, and carry their detail into the frames nearby."""


class FlowSettings(Settings):
    type: str = "mean"
    """`mean` is MeanFlow, which samples in one step. `linear` is flow matching, which needs many."""
    output: Literal["clean", "preconditioned", "velocity"] = "velocity"
    """What the network predicts. The U-Net can also give the clean latent, or a preconditioned one."""
    tangent: Literal["predicted", "sample"] = "predicted"
    """MeanFlow differentiates along the predicted velocity (improved MeanFlow) or the sample's."""
    times: Literal["logit_normal", "uniform"] = "logit_normal"
    """The distribution of training times."""
    time_mean: float = 0.4
    """Mean of the times' logit: higher is noisier."""
    time_std: float = Field(default=1.2, gt=0)
    """Standard deviation of the times' logit."""
    instant_share: float = Field(default=0.75, ge=0, le=1)
    """The flow matching ratio: the share of MeanFlow rows that learn the instantaneous velocity (h = 0)."""
    weight_power: float = Field(default=0.0, ge=0)
    """p in each row's weight 1 / (error + weight_eps)^p."""
    weight_eps: float = Field(default=1e-3, gt=0)
    """See `weight_power`."""
    motion_weight: float = Field(default=0.0, gt=-1)
    """Extra weight on the part of the error that changes over time. Below 0, still anatomy counts more."""
    reconstruction_weight: float = Field(default=0.0, ge=0)
    """Weight of EchoLVFM's extra error on the implied clean latent."""
    label_dropout: float = Field(default=0.1, ge=0, le=1)
    """Share of rows trained without labels."""
    max_guidance: float = Field(default=1.0, ge=1)
    """MeanFlow learns guidance weights from 1 to this. 1 is off, and saves up to two passes a step."""
    unlabelled_blend: float = 0.0
    """Share of the unlabelled prediction mixed into labelled rows' velocity (EchoLVFM's 1 - w)."""
    noise_std: float = Field(default=1.0, gt=0)
    """Standard deviation of the noise."""
    derivative_limit: float | None = Field(default=None, gt=0)
    """Cuts a row's MeanFlow correction, h times the derivative, to this many times its velocity's size."""


class SketchSettings(Settings):
    time_share: float = Field(default=0.2, ge=0, lt=1)
    """Its share of the minutes that it, the generator and the detail network have. 0 trains no sketcher."""
    width: int = Field(default=192, ge=8, le=MOST)
    """Features in each of the sketcher's blocks."""
    train: ShortTrainSettings = ShortTrainSettings()
    """Its training. `steps` defaults to the generator's, up to 16,000."""


class DetailSettings(Settings):
    time_share: float = Field(default=0.4, ge=0, lt=1)
    """Its share of the minutes that the generator and it have. 0 trains no detail network."""
    width: int = Field(default=32, ge=8, le=MOST)
    """Channels of the finest level of the detail network, and of its critic."""
    train: ShortTrainSettings = ShortTrainSettings()
    """Its training. Without `minutes`, `steps` defaults to the generator's, up to 20,000."""


class MaskSettings(Settings):
    time_share: float = Field(default=0.1, ge=0, lt=1)
    """The segmenter's share of the minutes that are left after encoding. 0 leaves the masks unused."""
    share: Share = 0.35
    """Share of the generator's rows that are given their masks. At 0 a model draws masks, and takes none."""
    width: int = Field(default=16, ge=8, le=MOST)
    """Channels of the segmenter's finest level."""
    train: ShortTrainSettings = ShortTrainSettings()
    """Its training. Without `minutes`, `steps` defaults to the generator's, up to 4,000."""


class TextSettings(Settings):
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The Hub id of the frozen network that reads captions and prompts."""
    share: Share = 0.7
    """Share of the generator's rows that are given their caption. 0 leaves the captions unused."""


class RunConfig(Settings):
    format_version: int = RUN_FORMAT_VERSION
    """Version of the run's stored format."""
    preset: str = "cpu"
    """The preset that supplied what was not given."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Fixes the initial weights and every draw."""
    minutes: float | None = Field(default=None, gt=0, le=MOST_MINUTES)
    """Budget for the whole command, counting the time already trained."""
    init: str | None = None
    """A model to start from."""
    init_checkpoint: str | int | None = None
    """Which [checkpoint](resuming.md#choosing-a-checkpoint) of that run, if not its published weights."""
    device: str = "auto"
    """`auto`, `cpu`, `cuda`, `cuda:1`, `mps` and so on."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """`auto` becomes bf16 where the hardware has it natively."""
    compile: bool = False
    """Run the generator's gradient pass through `torch.compile`, checked against the plain one."""
    cuda_graphs: bool = True
    """On one NVIDIA GPU, record each kind of training pass and [replay it](machines.md#speed-on-a-gpu)."""
    parallel: Literal["ddp", "fsdp"] = "ddp"
    """How several devices share the generator: a copy each, or a shard each."""
    workers: int | None = Field(default=None, ge=0, le=MOST_THREADS)
    """Threads or processes that prepare batches ahead. By default up to 8 beside a GPU, and else none."""
    cache: str | None = None
    """A cache folder to share between runs, instead of the run's own."""
    checkpoint_every: PositiveInt | None = None
    """Updates between checkpoints. By default there is one every two minutes."""
    keep_checkpoints: int = Field(default=2, ge=2)
    """How many of the newest checkpoints stay. The best one stays too."""
    log_every: PositiveInt = 10
    """Updates averaged into each line of `metrics.jsonl`."""
    trackers: list[Literal["tensorboard", "wandb"]] = []
    """Where else metrics and previews go."""
    data: DataSettings = DataSettings()
    tokenizer: TokenizerSettings = TokenizerSettings()
    model: ModelSettings = ModelSettings()
    flow: FlowSettings = FlowSettings()
    observe: ObserveSettings = ObserveSettings()
    train: TrainSettings = TrainSettings()
    sketch: SketchSettings = SketchSettings()
    detail: DetailSettings = DetailSettings()
    masks: MaskSettings = MaskSettings()
    text: TextSettings = TextSettings()

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.minutes is None and self.train.steps is None:
            raise ValueError("there is no budget: set minutes or train.steps")
        if self.flow.max_guidance > 1 and not self.flow.label_dropout:
            raise ValueError("guidance needs unlabelled rows: set flow.label_dropout above 0")
        if len({column.casefold() for column in self.data.condition}) < len(self.data.condition):
            raise ValueError(f"a condition is named twice: {', '.join(self.data.condition)}")
        if self.data.crop and self.data.auto_crop:
            raise ValueError("there are two crops: set data.crop=null or data.auto_crop=false")
        if (self.data.flip_views or self.data.reverse_views) and not self.data.views:
            raise ValueError("there are no augmented copies to flip or reverse: set data.views above 0")
        if self.model.unet and self.model.type != "unet":
            raise ValueError("model.unet describes a U-Net: set model.type=unet, or model.unet=null")
        if self.init_checkpoint is not None and not self.init:
            raise ValueError("--checkpoint chooses weights of the initial run: give --init")
        if self.train.lora_rank and not self.init:
            raise ValueError("LoRA adapts an existing model: give --init")
        return self
