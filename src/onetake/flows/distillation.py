"""MeanFlow's mean velocity, learned from a fixed teacher's path and not from a derivative.

The teacher's instantaneous velocity is integrated from t back to t - h, and u is regressed on the mean.
That target holds no noise, so a few hundred updates teach the long jumps. With the derivative they take
many thousands, and blur the instantaneous velocity on the way.
"""

import torch
from torch import Tensor

from onetake.config.schema import FlowSettings
from onetake.flows.batch import Conditions, Draws, FlowBatch, Network, per_row, take_rows
from onetake.flows.objectives import MIN_TIME, MeanFlow, Passes

MIDPOINT_STEPS = 4
INSTANT_SHARE = 1 / 3  # these rows go on learning from the data
PARTIAL_SHARE = 0.15  # of the jumps, those that start after the noise, and those that end before the data


class Distillation(MeanFlow):
    def __init__(self, settings: FlowSettings, teacher: Network) -> None:
        super().__init__(settings)
        self.teacher = teacher

    @torch.no_grad()
    def mean_velocity(self, z: Tensor, t: Tensor, h: Tensor, conditions: Conditions) -> Tensor:
        """Of the teacher, by the midpoint rule. Each row has its own t and h.

        The steps grow as 1, 3, 5, 7. A pattern whose spread is s times the noise's is decided by the time
        s / (1 + s), and a layout's s is 10 to 20. Equal steps would pass over that, and halve its variety.
        """
        zero, total = torch.zeros_like(h), torch.zeros_like(z)
        for index in range(MIDPOINT_STEPS):
            share = (2 * index + 1) / MIDPOINT_STEPS**2
            step = share * h
            halfway = z - per_row(step / 2, z) * self.velocity(self.teacher, z, t, zero, conditions)
            v = self.velocity(self.teacher, halfway, t - step / 2, zero, conditions)
            z, t, total = z - per_row(step, z) * v, t - step, total + share * v
        return total

    def whole_jumps(self, network: Network, batch: FlowBatch, noise: Tensor, count: int) -> Tensor:
        """(B,): each row's summed loss on `count` jumps from noise to data, which is what sampling takes.

        Of the usual draws only half are such jumps, and the single step's detail grows with their number.
        Each jump has the row's noise moved on by one more channel and column, which is as good as new.
        """
        rows = torch.arange(len(noise), device=noise.device).repeat(count)
        noises = torch.cat([noise.roll((shift, shift), (1, -1)) for shift in range(count)])
        mask = None if batch.loss_mask is None else batch.loss_mask[rows]
        repeated = FlowBatch(
            batch.x[rows], take_rows(batch.conditions, rows), take_rows(batch.unlabelled, rows), mask
        )
        ones = noise.new_ones(len(rows))
        draws = Draws(noises, ones, ones, ones == 0, None, torch.arange(len(rows), device=noise.device))
        return self.loss(network, repeated, draws).total.view(count, -1).sum(0)

    def _draw_interval(self, uniforms: Tensor) -> tuple[Tensor, Tensor]:
        start, length = (uniforms[:, :2] / PARTIAL_SHARE).clamp(MIN_TIME, 1).unbind(1)
        is_instant = uniforms[:, self.JUMP_UNIFORM] < INSTANT_SHARE
        return self._times(uniforms[:, 0]).where(is_instant, start), torch.where(
            is_instant, 0, start * length
        )

    def _estimate_and_target(
        self,
        passes: Passes,
        z: Tensor,
        v: Tensor,
        draws: Draws,
        conditions: Conditions,
        unlabelled: Conditions,
    ) -> tuple[Tensor, Tensor]:
        t, h, rows = draws.t, draws.h, draws.jumping
        target, _ = self._guide(self.teacher, z, v, draws, conditions, unlabelled)
        if len(rows):
            mean = self.mean_velocity(z[rows], t[rows], h[rows], take_rows(conditions, rows))
            target = target.index_copy(0, rows, mean.where(per_row(h[rows], mean) > 0, target[rows]))
        return self.velocity(passes.trained, z, t, h, conditions), target
