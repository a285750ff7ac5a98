"""The best case of dropout's family, and the sum over every mask."""

import itertools

import numpy as np
import pytest
from best_case import best_cases
from internals import with_masks
from scipy.stats import norm
from support import STANDARD_ERRORS

import ppl_compare as pc
from ppl_compare.posterior.floor import by_quantity, standardise, wasserstein


def test_the_best_case_finds_a_reference_that_is_in_the_family(line):
    member = pc.fit(pc.Model([3], activation="tanh"), line, "dropout", drop_rate=0.3, max_steps=400)
    f = member.functions(line.x).to_numpy()
    found = {
        steps: min(
            wasserstein(*map(by_quantity, standardise(each.functions(line.x).to_numpy(), f))).mean()
            for each in best_cases(member, {"train": line.x}, steps=steps)
        )
        for steps in (1, 800)
    }
    assert found[800] < 0.25 < found[1]


def every_mask(dropout, rates):
    """A posterior with one draw for each mask, and the probability of each."""
    widths = dropout.network.widths[:-1]
    by_unit = np.repeat(rates, widths)
    masks = np.array([*itertools.product((1, 0), repeat=len(by_unit))])
    means = dropout.means | {name: values[0, 0] for name, values in dropout.draws.items()}
    listed = with_masks(dropout, means, np.split(masks, np.cumsum(widths)[:-1], axis=1))
    return listed, np.where(masks, 1 - by_unit, by_unit).prod(axis=1)


def test_sampled_masks_match_the_sum_over_every_mask(line):
    model, options = pc.Model([4, 3]), {"drop_rate": 0.3, "drop_inputs": True, "max_steps": 200}
    fit = pc.fit(model, line, "dropout", **options)
    x, y = line.x[:5], line.y[:5, 0]

    def quantities(posterior):
        f = posterior.functions(x).to_numpy()[0, ..., 0]
        return np.hstack([f, f**2, norm.pdf(y, f, posterior.noise()[..., 0])])

    def matches(rates):
        listed, chance = every_mask(fit, rates)
        assert (len(chance), chance.sum()) == (2**9, pytest.approx(1))
        each, sampled = quantities(listed), quantities(fit)
        error = np.sqrt(chance @ (each - chance @ each) ** 2 / len(sampled))
        return (np.abs(sampled.mean(axis=0) - chance @ each) < STANDARD_ERRORS * error).all()

    assert matches([0.3, 0.3, 0.3])
    assert not matches([0.3, 0.3, 0.4])
