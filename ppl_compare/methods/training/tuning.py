"""Dropout's choice among candidates, on training rows held out from their fits.

The candidates train side by side. Those that predict worst are often the slowest to converge, for
they go on overfitting, so the worse half is left behind after each cycle (successive halving).
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import xarray as xr

from ppl_compare.data.problem import Problem
from ppl_compare.data.splits import validation_folds
from ppl_compare.methods.training.dropout_stack import DropoutStack
from ppl_compare.methods.training.loop import Schedule, Trained, train
from ppl_compare.methods.training.options import Candidate, TrainingOptions
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.model.networks.base import Masks
from ppl_compare.model.torch_namespace import TORCH, array, tensor
from ppl_compare.seeds import stratified_uniform

# Ranking the candidates takes less precision than the fit that is judged.
SCHEDULE = Schedule(
    "dropout: tuning", 0.12, leniency=2.5, slack=0.005, summarise=np.mean, share=0.6
)
ENOUGH_VALIDATION_ROWS = 150
HALVING_DRAWS, FINAL_DRAWS = 100, 500
ENOUGH_FOR_A_NOISE = 400  # validation rows; the few worst of them decide it
NOISE_SHARES = 2 ** np.linspace(-2, 0.25, 13)  # of the validation RMSE, that a tuned noise may be
FINALISTS = 3
FULL_CYCLES = 2  # that every candidate gets


class SuccessiveHalving(DropoutStack):
    def __init__(
        self,
        problem: Problem,
        choices: Sequence[Candidate],
        rng: np.random.Generator,
        tunes_noise: bool = False,
    ) -> None:
        self.tunes_noise = tunes_noise and NOISE in problem.likelihood.priors
        self.choices, self.rng = list(choices), rng
        enough = ENOUGH_FOR_A_NOISE if self.tunes_noise else ENOUGH_VALIDATION_ROWS
        held_out, training = validation_folds(problem.data, enough, rng)
        super().__init__(problem, choices, torch.as_tensor(training))
        self.held_out = torch.as_tensor(held_out)
        # What a mean log density gains in the user's units.
        each = problem.likelihood.log_jacobian(problem.y[held_out.ravel()], problem.encoding.units)
        self.gain = np.nansum(each, axis=1).mean()
        self.live, self.scores = np.arange(len(choices)), np.full(len(choices), -math.inf)

    def run(self, options: TrainingOptions) -> tuple[Candidate, xr.Dataset, Trained]:
        """The best finalist, the last score of every candidate, and how the training went."""
        trained = train(self, options, SCHEDULE)
        best = self.live[self._score(trained.values, FINAL_DRAWS).argmax()]
        columns = {
            "drop_rate": [choice.rates[-1] for choice in self.choices],
            "input_drop_rate": [choice.rates[0] for choice in self.choices],
            "weight_sd": [choice.weight_sd for choice in self.choices],
            "log_likelihood": self.scores,
            "finalist": np.isin(np.arange(len(self.choices)), self.live),
        }
        table = xr.Dataset({name: ("candidate", values) for name, values in columns.items()})
        return self.choices[best], table, trained

    def narrow(self, values: torch.Tensor, cycles: int) -> np.ndarray | None:
        count = len(self.live)
        if cycles < FULL_CYCLES or count <= FINALISTS:
            return None
        ranking = np.argsort(-self._score(values, HALVING_DRAWS), kind="stable")
        better = np.sort(ranking[: max(FINALISTS, math.ceil(count / 2))])
        self.live = self.live[better]
        self._hold([self.choices[index] for index in self.live])
        return (count * np.arange(len(self.folds))[:, None] + better).ravel()

    def _score(self, values: torch.Tensor, draws: int) -> np.ndarray:
        """The predictive log-likelihood of each live candidate, in the target's own units."""
        widths = [site.units for site in self.network.sites]
        uniforms = [tensor(stratified_uniform(self.rng, draws, width, 1)) for width in widths]
        masks = [self.masks(draw) for draw in zip(*uniforms, strict=True)]
        if self.tunes_noise:
            mean = self._with_the_best_noise(values, masks)
        else:
            total = torch.tensor(-math.inf)
            for mask in masks:
                total = torch.logaddexp(total, self.log_likelihood(values, self.held_out, mask))
            mean = total.view(len(self.folds), len(self.live), -1).mean((0, 2))
        scores = array(mean.nan_to_num(-math.inf, neginf=-math.inf))
        self.scores[self.live] = scores - math.log(draws) + self.gain
        return self.scores[self.live]

    def _with_the_best_noise(self, values: torch.Tensor, masks: list[Masks]) -> torch.Tensor:
        """Each candidate's score at the noise that suits its validation rows, which it keeps."""
        fits = [self.f_and_y(values, self.held_out, mask) for mask in masks]
        f = torch.stack([f for f, _ in fits]).unflatten(1, (len(self.folds), -1))
        y = fits[0][1].unflatten(0, (len(self.folds), -1))
        # For each candidate and output. One with no validation value keeps the target's own sd.
        rmse = (y - f.mean(0)).square().nanmean((0, 2)).sqrt().nan_to_num(1).clamp_min(1e-6)
        score = partial(self.problem.likelihood.log_prob, TORCH, f, y)
        by_share = [
            score({NOISE: float(share) * rmse}).logsumexp(0).mean((0, 2)) for share in NOISE_SHARES
        ]
        best, which = torch.stack(by_share).nan_to_num(-math.inf).max(0)
        noises = NOISE_SHARES[array(which), None] * array(rmse)
        for index, noise in zip(self.live.tolist(), noises.tolist(), strict=True):
            self.choices[index] = replace(self.choices[index], noise=tuple(noise))
        return best
