"""Mistakes that users of other tools have reported, each with its right value."""

import tracemalloc

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from support import linear, matches, one_weight, posterior_of

import ppl_compare as pc
from ppl_compare.data.probes import make_probes
from ppl_compare.data.problem import Problem
from ppl_compare.posterior import posterior as contract
from ppl_compare.reference.certificate import certify
from ppl_compare.reference.monitor import Quantity, monitored


def at_one(posterior):
    return posterior.functions([[1.0]]).to_numpy()[..., 0]


def plus_or_minus(size, noise_sd):
    draws = {"w0": np.array([size, -size]).reshape(1, 2, 1, 1)}
    return posterior_of(linear(1, noise_sd), one_weight(20)[1], draws)


def test_weight_decay_keeps_its_half_and_its_p():
    f = at_one(pc.fit(*one_weight(20), "dropout", drop_rate=0.2, drop_inputs=True))
    assert f.max() == pytest.approx(1.905, abs=0.005)  # a lost p gives 1.882
    assert f.std() == pytest.approx(0.762, abs=0.003)


def test_dropouts_spread_does_not_shrink_with_data():
    f = at_one(pc.fit(*one_weight(2_000), "dropout", drop_rate=0.2, drop_inputs=True))
    assert f.std() == pytest.approx(0.800, abs=0.003)


@pytest.mark.parametrize("method", ["hmc", "meanfield"])
def test_a_column_target_is_not_broadcast(method):
    model, data = one_weight(20)
    flat, column = (
        at_one(pc.fit(model, pc.Dataset(data.x, y), method)) for y in (data.y[:, 0], data.y)
    )
    np.testing.assert_array_equal(flat, column)
    assert matches(column, 40 / 21, 21**-0.5)
    assert not matches(column, 800 / 401, 401**-0.5)


@pytest.mark.parametrize("batch_size", [1, 32, 200])
def test_the_kl_term_is_scaled_for_batches(batch_size):
    f = at_one(pc.fit(*one_weight(200), "meanfield", batch_size=batch_size))
    assert f.std() == pytest.approx(0.0705, abs=0.0005)


@pytest.mark.parametrize("noise_sd", ["learned", 0.9])
def test_results_are_in_the_targets_units(line, noise_sd):
    def run(scale, shift):
        noise = noise_sd if noise_sd == "learned" else scale * noise_sd
        data = pc.Dataset(line.x, scale * line.y + shift)
        options = {"dropout": {"drop_rate": 0.1, "drop_inputs": True}}
        return pc.compare(
            pc.Model([], likelihood={"noise_sd": noise}), data, options=options, probes=line.x[:10]
        )

    plain, scaled = run(1, 0), run(1_000, 5)
    for method, before in plain.summary["methods"].items():
        after = scaled.summary["methods"][method]
        assert before["log_likelihood"] - after["log_likelihood"] == pytest.approx(6.908, abs=0.002)
        assert after["rmse"] == pytest.approx(1_000 * before["rmse"], rel=1e-3)
        assert (after["verdict"], after["predictive_verdict"]) == (
            before["verdict"],
            before["predictive_verdict"],
        )
        small, large = (result.posteriors[method].predict(line.x) for result in (plain, scaled))
        np.testing.assert_allclose(large, 1_000 * small + [5, 0, 0, 5, 5], rtol=1e-3, atol=1)


def test_noise_adds_to_the_variance():
    row = plus_or_minus(0.3, noise_sd=0.4).predict([[1.0]]).iloc[0]
    assert (row["function_sd"], row["predictive_sd"]) == pytest.approx((0.3, 0.5))


def test_the_mixture_is_scored_not_a_gaussian():
    scores = plus_or_minus(1.0, noise_sd=0.1).score(pc.Dataset([[1.0]], [1.0]))
    assert scores["log_likelihood"] == pytest.approx(0.690, abs=1e-3)


def test_a_dropout_draw_is_one_function(line):
    posterior = pc.fit(
        pc.Model([20]), line, "dropout", drop_rate=0.3, drop_inputs=True, max_steps=50
    )
    f = posterior.functions(np.tile(line.x[:1], (700, 1))).to_numpy()
    assert np.ptp(f, axis=2).max() < 1e-12
    assert f[..., 0, 0].std() > 0.01


def test_an_unfinished_fit_is_not_blamed_on_its_family():
    result = pc.compare(
        *one_weight(22), methods=["meanfield", "hmc"], options={"meanfield": {"max_steps": 20}}
    )
    entry = result.summary["methods"]["meanfield"]
    assert result.summary["reference"]["certified"]
    assert entry["distance_interval"]["train"][0] > 0.25
    assert (entry["converged"], entry["verdict"], entry["predictive_verdict"]) == (
        False,
        "inconclusive",
        "inconclusive",
    )
    assert "not converged" in entry["reason"]


@pytest.mark.parametrize("offsets", [0, np.arange(4)[:, None, None]])
def test_constant_chains_are_uncertified(offsets):
    certificate = certify(np.ones((4, 1_000, 1)) + offsets, [Quantity("f")])
    assert not certificate.certified
    assert [*certificate.failures] == ["undefined"]


def test_chains_are_diagnosed_on_functions_not_weights(line, rng):
    posterior = posterior_of(pc.Model([6]), line, {})
    shapes = {name: row.shape for name, row in posterior.network.parameters.items()}
    draws = {
        name: rng.normal(size=shape) + 0.05 * rng.normal(size=(4, 1_000, *shape))
        for name, shape in shapes.items()
    }
    draws["noise_sd"] = rng.uniform(0.5, 1, (4, 1_000, 1))
    for chain in range(4):
        for name, axis in (("w0", 2), ("b0", 1), ("w1", 1)):
            draws[name][chain] = np.roll(draws[name][chain], chain, axis)

    def certified():
        fit = np.random.default_rng(1).normal(size=(4, 1_000))
        return certify(
            *monitored(posterior.bound, posterior.encoding, draws, fit, {"train": line.x})
        ).certified

    assert not certify(draws["b0"], [*map(Quantity, "abcdef")]).certified
    assert certified()
    draws["b1"][0] += 0.3
    assert not certified()


def test_pyros_parameter_store_is_not_shared(line):
    def fit_b():
        return pc.fit(pc.Model([]), line, "meanfield", max_steps=100).weights()

    fresh = fit_b()
    with pyro.get_param_store().scope():
        pyro.param("z", torch.tensor(7.0))
        a = pc.fit(*one_weight(20), "meanfield", max_steps=100)
        before = at_one(a)
        assert fit_b().identical(fresh)
        np.testing.assert_array_equal(at_one(a), before)
        assert {name: value.item() for name, value in pyro.get_param_store().items()} == {"z": 7.0}


@pytest.mark.parametrize("order", ["C", "F"])
def test_probes_never_hold_the_distances_to_all_rows(rng, order):
    x = np.asarray(rng.normal(size=(30_000, 4)), order=order)
    problem = Problem.pose(pc.Model(), pc.Dataset(x, x[:, 0]))
    assert problem.x.flags.c_contiguous
    make_probes(problem.encoding, x[:10], None, 0)  # so that imports are not counted
    tracemalloc.start()
    make_probes(problem.encoding, x, None, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # all at once is 480 MB


def test_predict_never_holds_all_draws_by_all_rows(rng, monkeypatch):
    draws = {"w0": rng.normal(1.9, 0.2, (4, 1_000, 1, 1))}
    posterior, x = posterior_of(*one_weight(20), draws), rng.normal(size=(25_000, 1))
    monkeypatch.setattr("ppl_compare.parallel.cores", lambda: 2)
    tracemalloc.start()
    table = posterior.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6  # all at once is 800 MB
    np.testing.assert_allclose(table["function_sd"], np.abs(x[:, 0]) * draws["w0"].std())
    for size in (1, 28_000, 10**7):
        monkeypatch.setattr(contract, "CHUNK_VALUES", size)
        pd.testing.assert_frame_equal(
            posterior.predict(x[:300]), table[:300], rtol=1e-10, atol=1e-12
        )
