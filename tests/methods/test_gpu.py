"""Fits on a CUDA GPU. Without one, all of these are skipped."""

import jax
import numpy as np
import pytest
import torch
from support import (
    OTHER_LIKELIHOODS,
    STANDARD_ERRORS,
    VARIANTS,
    exact_linear,
    linear,
    matches,
    one_weight,
    random_problem,
)
from torch import nn

import ppl_compare as pc
from ppl_compare.methods.devices import Device
from ppl_compare.methods.joint import Joint
from ppl_compare.methods.sampling.density import jax_device, running_on
from ppl_compare.methods.torch_scope import isolated
from ppl_compare.methods.training import loop, tuning
from ppl_compare.model.jax_namespace import JAX
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.torch_namespace import TORCH, array, tensor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

MODELS = VARIANTS | OTHER_LIKELIHOODS
BRIEFLY = {
    **{name: {"draws": 5} for name in ("dropout", "meanfield", "mixture", "lowrank", "laplace")},
    "ensemble": {"members": 2},
    "langevin": {"batch_size": 8, "chains": 2},
}
# Wide enough for the units of a GPU that round their products to 10 bits.
WIDE_CONV = pc.Model([64], conv=[{"channels": 32, "kernel": 3, "pool": 2}] * 2, image=[8, 14, 14])


def images(rng):
    return random_problem(rng, WIDE_CONV, classes=3, rows=64, inputs=8 * 14 * 14)


@pytest.mark.parametrize(
    ("method", "options", "mean", "sd"),
    [
        ("hmc", {}, 1.905, 0.218),
        ("meanfield", {}, 1.905, 0.218),
        ("laplace", {}, 1.905, 0.218),
        ("langevin", {}, 1.905, 0.218),
        ("map", {}, 1.905, 0),
        ("dropout", {"drop_rate": 0.2, "drop_inputs": True}, 0.8 * 1.905, 0.762),
    ],
)
def test_one_weight(method, options, mean, sd):
    f = pc.fit(*one_weight(20), method, device="gpu", **options).functions([[1.0]])
    assert (f.mean().item(), f.std().item()) == pytest.approx((mean, sd), abs=0.02)


def test_lowrank_finds_one_weight_on_average():
    """Its gradient stays noisy at the optimum, so one fit's sd is about 5% off, on any device."""
    fits = (pc.fit(*one_weight(20), "lowrank", seed=seed, device="gpu") for seed in range(10))
    means, sds = np.transpose(
        [(f.mean(), f.std()) for f in (fit.functions([[1.0]]) for fit in fits)]
    )
    margin = STANDARD_ERRORS * sds.std(ddof=1) / np.sqrt(len(sds))
    assert means == pytest.approx(1.905, abs=0.02)
    assert abs(sds.mean() - 0.218) < margin < abs(sds.mean() - 1.25 * 0.218)


def test_hmc_finds_a_linear_posterior(line):
    mean, precision = exact_linear(line.x, line.y[:, 0])
    sd = np.sqrt(np.diag(np.linalg.inv(precision)))
    f = pc.fit(linear(2), line, "hmc", device="gpu").functions(np.eye(2))[..., 0]
    assert matches(f, mean, sd)
    assert not matches(f, mean, 1.25 * sd)


def test_hmc_samples_a_network_as_the_cpu_does(line):
    model, at = pc.Model([16]), line.x[:3]
    usual = pc.fit(model, line, "hmc", draws=3_000).functions(at).to_numpy()[..., 0]
    found = pc.fit(model, line, "hmc", draws=400, seed=1, device="gpu").functions(at)[..., 0]
    assert matches(found, usual.mean((0, 1)), usual.std((0, 1)))
    assert not matches(found, usual.mean((0, 1)), 1.25 * usual.std((0, 1)))


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_products_keep_single_precision_whatever_the_caller_has_set(library, rng):
    problem = images(rng)
    network, u = problem.network, rng.normal(size=problem.network.size).astype(np.float32)
    exact = network.apply(NUMPY, network.weights(NUMPY, u.astype(float)), problem.x)
    torch.set_float32_matmul_precision("high")
    try:
        if library == "torch":
            with isolated(network, 0, "gpu"):
                weights = network.weights(TORCH, tensor(u))
                found = array(network.apply(TORCH, weights, tensor(problem.x)))
        else:
            with running_on(jax_device(Device("cuda"))):
                found = network.apply(JAX, network.weights(JAX, JAX.asarray(u)), problem.x)
        assert torch.get_float32_matmul_precision() == "high"
        assert torch.backends.cudnn.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")
    assert np.linalg.norm(np.asarray(found) - exact) < 1e-5 * np.linalg.norm(exact)


@pytest.mark.parametrize("method", BRIEFLY)
@pytest.mark.parametrize("variant", [*MODELS, "wide-conv"])
def test_a_seed_gives_one_fit(variant, method, rng, monkeypatch):
    problem = random_problem(rng, *MODELS[variant]) if variant in MODELS else images(rng)
    monkeypatch.setattr(loop, "FULL_DATA_ROWS", 1)
    for name in ("HALVING_DRAWS", "FINAL_DRAWS"):
        monkeypatch.setattr(tuning, name, 2)
    state, fits = torch.cuda.get_rng_state(), []
    for _ in range(2):
        options = {"max_steps": 12, "device": "gpu", **BRIEFLY[method]}
        fits.append(dict(pc.fit(problem.bound.spec, problem.data, method, **options).take().draws))
    np.testing.assert_equal(*fits)
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert torch.empty(0).is_cpu


@pytest.mark.parametrize("variant", ["tanh-deep-learned", "relu-deep-classes", "conv"])
def test_resumed_chains_are_those_that_never_stopped(variant, rng):
    problem = random_problem(rng, *VARIANTS[variant])
    given = problem.bound.spec, problem.data, "hmc"
    first, whole = (pc.fit(*given, chains=2, draws=draws, device="gpu") for draws in (10, 20))
    resumed = pc.fit(*given, chains=2, draws=20, device="gpu", resume=first)
    np.testing.assert_equal(dict(resumed.draws), dict(whole.draws))
    assert pc.fit(*given, chains=2, draws=20, resume=first).shape == (2, 20)  # on the CPU


def test_a_comparison_is_saved_and_judges_a_network_that_is_on_the_gpu(line, tmp_path):
    net = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Dropout(0.1), nn.Linear(3, 1))
    data = pc.Dataset(torch.tensor(line.x).cuda(), torch.tensor(line.y).cuda())
    options = {"hmc": {"draws": 50}, "dropout": {"max_steps": 50}, "meanfield": {"max_steps": 50}}
    result = pc.compare(pc.Model.from_torch(net), data, device="gpu", options=options)
    result = result.judge(net, "here").judge(net.cuda(), "there")
    here, there = (result.posteriors[name].weights()["w0"].to_numpy() for name in ("here", "there"))
    np.testing.assert_equal(here, there)
    result.save(tmp_path / "run")
    assert pc.load(tmp_path / "run").summary == result.summary


@pytest.mark.parametrize("variant", MODELS)
def test_the_joint_takes_arrays_that_are_on_the_gpu(variant, rng):
    joint = Joint._of(random_problem(rng, *MODELS[variant]))
    z = rng.normal(size=(2, joint.size)).astype(np.float32)
    expected = joint.log_density(z.astype(float))
    np.testing.assert_allclose(joint.log_density(torch.tensor(z).cuda()).cpu(), expected, 1e-3)
    np.testing.assert_allclose(joint.log_density(jax.numpy.asarray(z)), expected, 1e-2)


def test_a_grid_shares_the_gpu_between_workers(tmp_path):
    options = {"hmc": {"draws": 20}, "meanfield": {"max_steps": 20}}
    cells = {"models": "linear", "methods": [*options], "options": options, "seeds": 2}
    rows = pc.grid("gap", folder=tmp_path, workers=2, device="gpu", **cells)
    assert rows["log_likelihood"].notna().sum() == 4
