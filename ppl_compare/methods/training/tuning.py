"""Dropout's choice among candidates, on training rows held out from their fits.

The candidates train side by side. Those that predict worst are often the slowest to converge, for
they go on overfitting, so the worse half is left behind after each cycle (successive halving).
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
import xarray as xr

from ppl_compare.data.problem import Problem
from ppl_compare.methods.training.backend import array, tensor
from ppl_compare.methods.training.dropout_stack import Candidate, DropoutStack
from ppl_compare.methods.training.loop import Schedule, Trained, TrainingOptions, train
from ppl_compare.seeds import stratified_uniform

# Ranking the candidates takes less precision than the fit that is judged.
SCHEDULE = Schedule("dropout: tuning", rate=0.12, leniency=2.5, slack=0.005, summarise=np.mean)
FOLDS = 5
ENOUGH_VALIDATION_ROWS, MOST_VALIDATION_ROWS = 150, 5_000
HALVING_DRAWS, FINAL_DRAWS = 100, 500
FINALISTS = 3
FULL_CYCLES = 2  # that every candidate gets


class Search:
    def __init__(
        self, problem: Problem, choices: Sequence[Candidate], rng: np.random.Generator
    ) -> None:
        self.problem, self.choices, self.rng = problem, choices, rng
        order = rng.permutation(problem.rows)
        size = min(problem.rows // FOLDS, MOST_VALIDATION_ROWS)
        folds = min(FOLDS, math.ceil(ENOUGH_VALIDATION_ROWS / size))
        rotated = np.stack([np.roll(order, -fold * size) for fold in range(folds)])
        self.held_out, self.rows = torch.as_tensor(rotated).tensor_split([size], dim=1)
        self.live, self.scores = np.arange(len(choices)), np.full(len(choices), -math.inf)
        self.stack = DropoutStack(problem, choices, self.rows)

    def run(self, options: TrainingOptions) -> tuple[Candidate, xr.Dataset, Trained]:
        """The best finalist, the last score of every candidate, and how the training went."""
        trained = train(
            self.stack.start(),
            lambda values, batch: self.stack.gradient(values, batch),
            lambda values: self.stack.objective(values),
            self.problem.network,
            self.rows.shape[1],
            options,
            SCHEDULE,
            self._halve,
        )
        best = self.live[self._score(trained.values, FINAL_DRAWS).argmax()]
        columns = {
            "drop_rate": [choice.rates[-1] for choice in self.choices],
            "weight_sd": [choice.weight_sd for choice in self.choices],
            "log_likelihood": self.scores,
            "finalist": np.isin(np.arange(len(self.choices)), self.live),
        }
        table = xr.Dataset({name: ("candidate", values) for name, values in columns.items()})
        return self.choices[best], table, trained

    def _halve(self, values: torch.Tensor, cycles: int) -> np.ndarray | None:
        count = len(self.live)
        if cycles < FULL_CYCLES or count <= FINALISTS:
            return None
        ranking = np.argsort(-self._score(values, HALVING_DRAWS), kind="stable")
        better = np.sort(ranking[: max(FINALISTS, math.ceil(count / 2))])
        self.live = self.live[better]
        self.stack = DropoutStack(
            self.problem, [self.choices[i] for i in self.live.tolist()], self.rows
        )
        return (count * np.arange(len(self.rows))[:, None] + better).ravel()

    def _score(self, values: torch.Tensor, draws: int) -> np.ndarray:
        """The predictive log-likelihood of each live candidate, in the target's own units."""
        stack, widths = self.stack, self.problem.network.widths[:-1]
        uniforms = [tensor(stratified_uniform(self.rng, draws, width, 1)) for width in widths]
        total = torch.tensor(-math.inf)
        for draw in zip(*uniforms, strict=True):
            each = stack.log_likelihood(values, self.held_out, stack.masks(draw))
            total = torch.logaddexp(total, each)
        mean = total.view(len(self.rows), len(self.live), -1).mean((0, 2))
        scores = array(mean.nan_to_num(-math.inf, neginf=-math.inf))
        self.scores[self.live] = scores - math.log(draws) - np.log(self.problem.encoding.y_sd).sum()
        return self.scores[self.live]
