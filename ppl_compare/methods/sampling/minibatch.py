"""`langevin`'s chains on mini-batches: SGHMC (Chen et al. 2014), with a diagonal mass.

A mini-batch's noise heats a chain, most of all along the directions that the data constrain. That
noise is measured from successive gradients, and the step is the longest that keeps it under
`EXCESS_TEMPERATURE`.
"""

import math
from functools import partial

import numpy as np
import torch

from ppl_compare.data.problem import Problem
from ppl_compare.methods import deadline
from ppl_compare.methods.torch_scope import draw
from ppl_compare.methods.training.optimiser import Adam
from ppl_compare.methods.training.options import first_log_parameters, units_of_z
from ppl_compare.model.torch_namespace import TORCH, array, tensor

EXCESS_TEMPERATURE = 0.15  # that the mini-batches add to the posterior's own, which is 1
DAMPING, LONGEST_STEP = 0.1, 0.3  # of the momentum in a step; in conditional sds
MEMORY, RAMP = 500, 50  # steps: over which the noise is averaged, and the step first grows
RATE, OPTIMISER_STEPS, OPTIMISER_EPOCHS = 0.05, 1_000, 3
FIT_ROWS = 512  # whose log-likelihood is monitored


class MinibatchChains:
    """For use within `torch_scope.isolated`."""

    def __init__(
        self, problem: Problem, count: int, max_steps: int, start: np.ndarray | None, batch: int
    ) -> None:
        self.problem, self.batch, self.excess, self.steps = problem, batch, EXCESS_TEMPERATURE, 0
        self.x, self.y = tensor(problem.x), tensor(problem.y)
        if start is None:
            wanted = max(OPTIMISER_STEPS, OPTIMISER_EPOCHS * problem.rows // batch)
            self.steps = min(wanted, max_steps // 2)
            self.z = self._optimised(count, self.steps)
        else:
            self.z = tensor(start).repeat(count, 1)
        self.momentum, self.last = draw(torch.randn, self.z.shape), self._gradient(self.z)
        self.variance, self.noises = torch.zeros_like(self.z), [torch.zeros_like(self.z)] * 2
        self.overlap, self.power = torch.zeros(2, count, 1)
        self.sampled, self.step_size = 0, math.nan

    def spacing(self) -> int:
        return math.ceil(self.problem.rows / self.batch / self.excess / 4)

    def advance(self, draws: int, spacing: int) -> tuple[np.ndarray, np.ndarray]:
        values, fits = list[np.ndarray](), []
        some = slice(None, None, math.ceil(self.problem.rows / FIT_ROWS))
        while len(values) < draws and not (values and deadline.has_passed()):
            for _ in range(spacing):
                step = self._step()
            values.append(array(self.z))
            fits.append(array(self._fit(self.z, self.x[some], self.y[some])))
        self.steps, self.step_size = self.steps + len(fits) * spacing, float(np.median(array(step)))
        return np.stack(values, 1), np.stack(fits, 1)

    def shorten(self) -> None:
        self.excess /= 4

    def _step(self) -> torch.Tensor:
        gradient, self.sampled = self._gradient(self.z), self.sampled + 1
        noise, self.last = (gradient - self.last).mul_(math.sqrt(0.5)), gradient
        rate = 1 / min(1 + self.sampled / 4, MEMORY)
        # A mini-batch's variance is N/B times the Fisher information.
        self.variance.lerp_(noise.square(), rate)
        sd = (self.variance * (self.batch / self.problem.rows)).add_(1).rsqrt_()
        # Two noises that share no batch give its variance along its own typical direction.
        older, self.noises = self.noises[0], [self.noises[1], noise.mul_(sd)]
        self.overlap.lerp_(torch.linalg.vecdot(noise, older)[:, None].square(), rate)
        self.power.lerp_(torch.linalg.vecdot(noise, noise)[:, None], rate)
        step = (
            (2 * DAMPING * self.excess * self.power / self.overlap).sqrt().nan_to_num(LONGEST_STEP)
        )
        step = step.clamp_max(LONGEST_STEP) * min(1, self.sampled / RAMP) ** 2
        self.momentum.mul_(1 - DAMPING).addcmul_(sd.mul_(step), gradient, value=-1)
        self.momentum.add_(draw(torch.randn, sd.shape), alpha=math.sqrt(2 * DAMPING))
        self.z = torch.addcmul(self.z, sd, self.momentum)
        return step

    def _optimised(self, count: int, steps: int) -> torch.Tensor:
        """Learned scales stay at 1, for their optimum is degenerate."""
        problem, size = self.problem, self.problem.network.size
        units = units_of_z(problem)
        units[: len(problem.network.scales)] = 0
        start, scale = 0.5 * draw(torch.randn, (count, len(units))), tensor(units)
        start[:, size:] = tensor(first_log_parameters(problem))
        adam = Adam(start)
        for step in range(steps):
            share = min((step + 1) / 20, 1 - step / steps)
            adam.step(self._gradient(scale * adam.values).mul_(scale), RATE * share)
            if deadline.has_passed():
                break
        return scale * adam.values

    def _gradient(self, z: torch.Tensor) -> torch.Tensor:
        """Of the energy, on rows that each chain draws with replacement."""
        rows = draw(partial(torch.randint, self.problem.rows), (len(z), self.batch))
        x, y = (torch.nn.functional.embedding(rows, table) for table in (self.x, self.y))
        with torch.enable_grad():
            z = z.detach().requires_grad_()
            fit = self.problem.rows / self.batch * self._fit(z, x, y)
            return torch.autograd.grad(-(fit + self.problem.bound.log_prior(TORCH, z)).sum(), z)[0]

    def _fit(self, z: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        bound = self.problem.bound
        return bound.log_likelihood(TORCH, bound.parameters(TORCH, z), x, y).sum(-1)
