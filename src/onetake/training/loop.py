"""The one training loop. A `Task` says what is learned; the loop does everything else."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from onetake.config.schema import RunConfig
from onetake.data.batches import share_of
from onetake.errors import Interrupted, NotFiniteError, RunError
from onetake.media import write_video
from onetake.system.hardware import is_out_of_memory
from onetake.system.progress import bar, say
from onetake.system.transfers import send
from onetake.training.budget import Budget, Clock
from onetake.training.checkpoints import Checkpoints, Position, open_state, read_position
from onetake.training.devices import Devices, local
from onetake.training.learner import Learner
from onetake.training.loading import load_ahead
from onetake.training.metrics import MetricsLog
from onetake.training.replay import Replayer
from onetake.training.signals import noting_signals
from onetake.training.task import Batch, ReplayableTask, Task

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_CHECKPOINTS = 120
MAX_FAILURES = 10
SCORE_NOISE = 0.05  # later weights have trained longer, so they win unless `val_score` is worse by this
LOWER_RATE = (
    "Give another --out and a lower learning rate (train.lr, tokenizer.train.lr), "
    "or continue with --set precision=fp32."
)


# A stage that may stop early is also validated at the updates 100, 120, 144 and so on, whatever its budget.
EARLY_VALIDATIONS = frozenset(round(100 * 1.2**power) for power in range(64))
PATIENCE = 5  # it stops at 5 k updates, if its best weights are those of update k

NETWORKS = {"sketch": "sketcher", "detail": "detail network"}  # in messages, where a stage has another name

TRIAL_SECONDS, TRIAL_ROUND = 2, 4  # a round of steps covers each kind of update of any task
TRIAL_PROGRESS = (0.7, 0.1, 0.9, 0.3, 0.5)  # a task's work may change as it goes


@dataclass(frozen=True)
class Trial:
    """The seconds that a stage's work took."""

    budget: Budget
    paces: list[float]  # of an update, at several points of the budget
    checks: float  # of the validations and previews within the budget
    last_checks: float  # of those after the last update
    span: tuple[float, float]  # when this trial began and ended


@dataclass(frozen=True)
class RunContext:
    """What the stages of one run share. `metrics` exists in the first process only."""

    folder: Path
    config: RunConfig
    devices: Devices
    clock: Clock
    metrics: MetricsLog | None
    before_updates: list[Callable[[], None]] = field(default_factory=list, kw_only=True)  # of each stage
    trials: dict[str, Trial] | None = field(default=None, kw_only=True)  # if given, stages are only timed


class Loop:
    def __init__(
        self, task: Task, learner: Learner, budget: Budget, run: RunContext, stops_early: bool = False
    ) -> None:
        self.task, self.learner, self.budget, self.run, self.devices = task, learner, budget, run, run.devices
        self.title = NETWORKS.get(task.name, task.name)
        self.stops_early = stops_early and task.settings.keep == "best"
        self.checkpoints = Checkpoints(
            run.folder / "checkpoints" / task.name, run.devices, run.config.keep_checkpoints
        )
        now = run.devices.from_first(run.clock())
        self.position = Position(began=now, seconds=now)
        self.timed_since, self.timed_rows = time.monotonic(), 0
        self.replayer: Replayer | None = None
        is_one_pass = run.devices.count == task.settings.accumulate == 1
        if run.config.cuda_graphs and run.devices.device.type == "cuda" and is_one_pass:
            self.replayer = Replayer(list(learner.weights.values()), run.devices.device)

    def train(self) -> nn.Module:
        """Go on from the newest checkpoint to the end of the budget. Returns the EMA network."""
        try:
            if self.run.trials is not None:
                return self._try_out(self.run.trials)
            self._resume()
            with noting_signals() as signalled:
                self._take_steps(signalled)
                network = self._publish()
            # A signal that came after the last step must still stop the run before the next stage.
            if not self.devices.all_agree(not signalled.is_set()):
                raise self._interrupted()
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise RunError(f"The {self.title} ran out of memory. {self.task.memory_settings}") from error
        finally:
            if self.replayer:
                self.replayer.close()
        return network

    def _resume(self) -> None:
        if checkpoint := self.checkpoints.newest_intact():
            now, position = self.position.seconds, read_position(checkpoint)
            self.position = position
            with open_state(checkpoint) as state:
                self.learner.load_state(state)
            # Shift the stage's start, so that only the seconds which it has used itself count.
            position.began, position.seconds = max(now - position.spent, 0), now
            if position.percent == 100 and self._progress() < 1:
                position.finished_step = position.step
        if self.run.metrics:
            self.run.metrics.rewind(self.task.name, self.position.step if checkpoint else -1)
        if not checkpoint:
            self._evaluate(validate=True, preview=False)

    def _try_out(self, trials: dict[str, Trial]) -> nn.Module:
        def timed(work: Callable[..., object], *arguments: object) -> float:
            started = time.monotonic()
            work(*arguments)
            return time.monotonic() - started

        def steps(count: int, progress: float) -> None:
            for _ in range(count):
                self._step(next(batches), progress, False)

        started, settings, paces = time.monotonic(), self.task.settings, list[float]()
        batches = load_ahead(self._load, 0, self.run.config.workers, self.devices)
        with closing(batches):  # type: ignore[type-var]
            # The first ones are slow, most of all where they are recorded.
            for progress in (0.0, 1.0):
                steps(4 * TRIAL_ROUND if self.replayer else 1, progress)
            for progress in TRIAL_PROGRESS:
                if len(paces) < 2 or TRIAL_ROUND * sum(paces) < TRIAL_SECONDS:
                    paces.append(timed(steps, TRIAL_ROUND, progress) / TRIAL_ROUND)
        validation = timed(self._evaluate, True, False)
        preview = timed(self._evaluate, False, settings.previews > 0)
        checks = settings.validations * validation + (settings.previews - 1) * preview
        self._save()
        network = self._publish()
        trials[self.task.name] = Trial(
            self.budget, paces, checks, validation + preview, (started, time.monotonic())
        )
        return network

    def _progress(self) -> float:
        step, best = self.position.step, self.position.best_step
        if self.stops_early and best and step >= PATIENCE * best:
            return 1
        return self.budget.progress(step, self.position.began, self.position.seconds)

    def _take_steps(self, signalled: threading.Event) -> None:
        position, config = self.position, self.run.config
        position.percent, saved_at = 100 * self._progress(), position.seconds
        if self._progress() == 1:
            return
        for prepare in self.run.before_updates:
            prepare()
        learning = sum(weight.numel() for weight in self.learner.weights.values())
        say(f"Training {learning:,} parameters of the {self.title}.")
        batches = load_ahead(self._load, position.step, config.workers, self.devices)
        recent: deque[float] = deque(maxlen=100)  # one batch's loss is mostly chance
        with bar(self.task.name.capitalize()) as advance, closing(batches):  # type: ignore[type-var]
            while self._progress() < 1:
                values, stopping = self._step(next(batches), self._progress(), signalled.is_set())
                progress = self._progress()
                recent.append(values.get("loss", values["objective"]))
                advance(progress, note=f"step {position.step}  loss {fmean(recent):.4f}")
                if position.step % config.log_every == 0 or progress == 1:
                    self._log()
                is_best = self._evaluate(*self._due(progress))
                if config.checkpoint_every:
                    is_due = position.step % config.checkpoint_every == 0
                else:
                    is_due = position.seconds - saved_at >= SECONDS_BETWEEN_CHECKPOINTS
                # Weights that give no finite loss must not push the last good checkpoints out.
                if (is_due and not position.failures) or is_best or stopping or progress == 1:
                    self._save()
                    saved_at = position.seconds
                    if progress < 1:
                        self._publish()
                if stopping and progress < 1:
                    raise self._interrupted()

    def _interrupted(self) -> Interrupted:
        return Interrupted(
            f"Stopped, and saved the {self.title} at step {self.position.step}. "
            "Run the same command to continue."
        )

    def _load(self, step: int) -> list[tuple[Batch, float, int]]:
        """This process's passes: a batch, the weight of each of its rows, and the global batch's size."""
        total, passes = self.task.rows(step), self.task.settings.accumulate
        loaded = []
        for part in range(self.devices.rank * passes, (self.devices.rank + 1) * passes):
            rows = share_of(total, self.devices.count * passes, part)
            # A pass without rows still has to join the gradient sync, so it takes one that weighs nothing.
            batch = self.task.load(step, rows or range(1))
            loaded.append((batch, 1 / total if rows else 0, total))
        return loaded

    def _step(
        self, passes: list[tuple[Batch, float, int]], progress: float, signalled: bool
    ) -> tuple[dict[str, float], bool]:
        learner, devices, position = self.learner, self.devices, self.position
        sums: dict[str, Tensor] = {}
        for index, (batch, weight, _) in enumerate(passes, start=1):
            with devices.gradient_sync(learner.wrapped, on=index == len(passes)):
                losses = self._pass(batch, weight, progress)
            for name, loss in losses.items():
                sums[name] = sums.get(name, 0) + loss.detach()
        sums["grad_norm"] = learner.clip_gradients() / devices.count

        # The step's one exchange with the host, after which all processes decide alike.
        status = send(torch.tensor([self.run.clock() * devices.is_first, signalled]), devices.device)
        *totals, position.seconds, stopping = devices.sum(
            torch.cat([torch.stack([*sums.values()]), status])
        ).tolist()
        values = dict(zip(sums, totals, strict=True))
        rates = learner.set_rates(position.step, self.budget.total_steps(position.step, progress))
        position.step += 1
        self.timed_rows += passes[0][2]
        if all(map(math.isfinite, totals)):
            learner.update(position.step)
            position.failures = 0
            position.unlogged.append(values | rates)
        else:
            self._note_failure("loss" if not math.isfinite(values["objective"]) else "gradient")
        learner.zero_gradients()
        return values, bool(stopping)

    def _pass(self, batch: Batch, weight: float, progress: float) -> dict[str, Tensor]:
        """Adds to the gradients, and returns each loss's weighted sum over the rows."""

        def forward(batch: Batch) -> dict[str, Tensor]:
            with self.devices.autocast():
                losses = self.task.losses(self.learner, batch, progress)
            return {name: loss.sum() * weight for name, loss in losses.items()}

        task = self.task
        if self.replayer and isinstance(task, ReplayableTask) and (given := task.replayable(batch, progress)):
            return self.replayer(forward, given)
        losses = forward(batch)
        # Gradients are averaged over processes, and the rows' weights already add up to 1.
        (losses["objective"] * self.devices.count).backward()
        return losses

    def _note_failure(self, what: str) -> None:
        position = self.position
        position.failures += 1
        spoils_short_run = self._progress() == 1 and 2 * position.failures >= position.step
        if position.failures >= MAX_FAILURES or spoils_short_run:
            raise RunError(
                f"The {self.title}'s {what} was not finite for {position.failures} steps in a row, up to "
                f"step {position.step}. No such step was applied. {LOWER_RATE}"
            )
        logger.warning("Skipped step %d of the %s: its %s is not finite.", position.step, self.title, what)

    def _log(self) -> None:
        rows, now = self.position.unlogged, time.monotonic()
        if rows and self.run.metrics:
            means = {
                name: last if name.startswith("lr_") else fmean(row[name] for row in rows if name in row)
                for name, last in rows[-1].items()
            }
            pace = self.timed_rows / (now - self.timed_since)
            self.run.metrics.record(self.task.name, self.position.step, means, clips_per_second=pace)
        self.position.unlogged, self.timed_since, self.timed_rows = [], now, 0

    def _due(self, progress: float) -> tuple[bool, bool]:
        """Whether to validate and whether to preview: each time that a further 1/n of the budget is spent."""
        settings, before = self.task.settings, self.position.percent
        self.position.percent = 100 * progress
        validate, preview = (
            int(self.position.percent * n / 100 + 1e-9) > int(before * n / 100 + 1e-9)
            for n in (settings.validations, settings.previews)
        )
        return validate or (self.stops_early and self.position.step in EARLY_VALIDATIONS), preview

    def _evaluate(self, validate: bool, preview: bool) -> bool:
        """In the first process alone, so that no collective call can hang. True at a new best."""
        if not (validate or preview):
            return False
        network, position = self.learner.ema_network(), self.position
        try:
            scores = self.devices.on_first(lambda: self._validate_and_preview(network, validate, preview))
        except NotFiniteError:  # the steps that follow tell whether training has diverged
            logger.warning("The %s's clips at step %d are not finite.", self.title, position.step)
            return False
        loss = scores.get("val_score", scores.get("val_loss", math.nan))
        lowest = math.inf if position.best_loss is None else position.best_loss
        is_best = position.step > 0 and loss < lowest + SCORE_NOISE * ("val_score" in scores)
        if is_best:
            position.best_step, position.best_loss = position.step, min(loss, lowest)
        return is_best

    def _validate_and_preview(self, network: nn.Module, validate: bool, preview: bool) -> dict[str, float]:
        task, step, metrics = self.task, self.position.step, self.run.metrics
        assert metrics is not None
        network.to(self.devices.device)
        scores = task.validate(network) if validate else {}
        figures = {name: each for name, each in scores.items() if (name, each) != ("val_score", math.inf)}
        if figures and all(map(math.isfinite, figures.values())):
            metrics.record(task.name, step, figures)
        if preview and not self.position.failures and (shown := task.preview(network)):
            write_video(self.run.folder / "previews" / f"{task.name}-{step:08}.mp4", *shown)
            metrics.show(task.name, step, shown[0])
        return scores

    def _save(self) -> None:
        state = self.learner.state()
        if not self.devices.all_agree(all(local(tensor).isfinite().all() for tensor in state.values())):
            raise RunError(f"The {self.title}'s weights overflowed, and were not saved. {LOWER_RATE}")
        if self.run.metrics:
            self.run.metrics.flush()
        self.checkpoints.save(self.position, state, self.learner.sharded)

    def _kept_network(self) -> nn.Module:
        best = self.position.best_step if self.task.settings.keep == "best" else None
        if best is None or best == self.position.step:
            return self.learner.ema_network()
        if not (checkpoint := self.checkpoints.intact_at(best)):
            logger.warning("The %s's best checkpoint is damaged or gone, so its last is used.", self.title)
            return self.learner.ema_network()
        if self._progress() == 1:
            ended = f"The {self.title} ended at step {self.position.step}"
            say(f"{ended}. It did best on held-out clips at step {best}, so those weights are kept.")
        with open_state(checkpoint) as state:
            return self.learner.ema_network(state)

    def _publish(self) -> nn.Module:
        network = self._kept_network()
        self.devices.on_first(lambda: write_model(partial(self.task.publish, network), self.run.folder))
        return network


def write_model(write: Callable[[], None], run: Path) -> None:
    try:
        write()
    except (OSError, SafetensorError) as error:
        raise RunError(
            f"Cannot write the model to {run} ({error}). The last good one is whole. "
            "Free some disk space, and run the same command to continue."
        ) from error
