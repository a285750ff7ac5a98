"""Dropout's posterior is its parameters and the seed of its masks."""

import numpy as np
import pytest
from support import STORED_RUNS, VARIANTS, random_problem

import ppl_compare as pc
from ppl_compare.store import netcdf
from ppl_compare.store.posteriors import read_posterior, write_posterior

BRIEF = {"drop_rate": 0.3, "drop_inputs": True, "max_steps": 2, "restarts": 1}


@pytest.mark.parametrize("variant", VARIANTS)
def test_its_functions_are_those_of_its_masked_weights_before_and_after_a_save(
    variant, rng, tmp_path
):
    problem = random_problem(rng, *VARIANTS[variant])
    fit = pc.fit(problem.bound.spec, problem.data, "dropout", draws=50, **BRIEF)
    f = fit.functions(x := problem.data.x)
    assert (f.std("draw") > 0).any()
    np.testing.assert_allclose(fit.take().functions(x), f, atol=1e-12)
    np.testing.assert_allclose(fit.take(draws=[7, 3]).functions(x), f[:, [7, 3]], atol=1e-12)
    write_posterior(tmp_path / "fit.nc", fit)
    assert read_posterior(tmp_path / "fit.nc").functions(x).equals(f)


def test_a_large_network_has_every_draw_and_one_copy_of_its_weights(line, tmp_path):
    fit = pc.fit(pc.Model([500, 500]), line, "dropout", **BRIEF)
    assert fit.shape == (1, 4_000)
    write_posterior(path := tmp_path / "fit.nc", fit)
    assert path.stat().st_size < 1.2 * 4 * fit.network.size


def test_weight_averaging_gives_the_mean_of_a_linear_model(line):
    fit = pc.fit(pc.Model([]), line, "dropout", **BRIEF)
    mean = fit.functions(line.x).mean("draw")
    np.testing.assert_allclose(fit.weight_average().functions(line.x)[:, 0], mean, atol=1e-5)


def test_format_1s_masked_copies_become_masks_and_lose_nothing():
    path = STORED_RUNS / "format-1" / "dropout.nc"
    stored, posterior = netcdf.read(path)[1]["posterior"], pc.load_posterior(path)
    assert posterior.kind == "masks"
    assert posterior.weights().equals(stored)
