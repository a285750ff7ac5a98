"""A network is one class and one line in a registry: here, a residual one with layer norm."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy.special import softmax
from support import matches

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.model.jax_namespace import JAX
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.base import Network, Parameter, Site
from ppl_compare.model.networks.registry import NETWORKS
from ppl_compare.model.torch_namespace import TORCH


@dataclass(frozen=True)
class Residual(Network):
    """h = x W + b; h += relu(norm(h) A) B, with dropout before B; f = h V."""

    width: int = 4

    def declare(self):
        width, sd = self.width, self.width**-0.5
        yield Parameter("embed", (self.inputs, width), self.inputs**-0.5)
        yield Parameter("shift", (width,), self.prior.bias_sd)
        yield Parameter("gain", (width,), 0.1)
        yield Parameter("up", (width, width), sd)
        yield Parameter("down", (width, width), sd)
        yield Parameter("head", (width, self.outputs), sd)

    @property
    def sites(self):
        return (Site(self.width, "down"),)

    def apply(self, xp, weights, x, masks=()):
        h = x @ weights["embed"] + weights["shift"][..., None, :]
        centred = h - h.mean(-1)[..., None]
        normed = centred * xp.rsqrt((centred**2).mean(-1)[..., None] + 0.1)
        inner = xp.relu((normed * (1 + weights["gain"][..., None, :])) @ weights["up"])
        if masks and masks[0] is not None:
            inner = inner * masks[0]
        return (h + inner @ weights["down"]) @ weights["head"]


@pytest.fixture(scope="module", autouse=True)
def registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(NETWORKS, "residual", Residual)
        yield


def residual(**settings):
    return pc.Model(network={"kind": "residual", "width": 4}, **settings)


@pytest.fixture(scope="module")
def result(line, registered):
    options = {"dropout": {"max_steps": 1_200}, "meanfield": {"max_steps": 2_800}}
    return pc.compare(residual(), line, test_fraction=0.25, options=options)


def test_it_is_torchs_layer_norm_in_every_library(line, rng):
    problem = Problem.pose(residual(), line)
    u = rng.normal(size=(2, problem.network.size)).astype(np.float32)
    w = problem.network.weights(TORCH, torch.tensor(u[1]))
    h = torch.tensor(problem.x) @ w["embed"] + w["shift"]
    normed = torch.nn.functional.layer_norm(h, (4,), 1 + w["gain"], eps=0.1)
    expected = (h + (normed @ w["up"]).relu() @ w["down"]) @ w["head"]
    for xp in (NUMPY, TORCH, JAX):
        f = problem.bound.f(xp, problem.network.weights(xp, xp.asarray(u)), xp.asarray(problem.x))
        np.testing.assert_allclose(f[1], expected, atol=1e-5)


def test_all_three_methods_fit_it_and_are_judged(result):
    assert result.summary["reference"]["certified"]
    trivial = np.sqrt(((result.test.y - result.train.y.mean()) ** 2).mean())
    for entry in result.summary["methods"].values():
        assert entry["rmse"] < 0.7 * trivial
        assert set(entry["distance"]) == set(result.probes)
    assert result.summary["methods"]["dropout"]["settings"]["tuned"]
    assert "not a Residual network" in result.summary["mixture_test"]["reason"]


def test_its_dropout_masks_the_site_that_it_declares(result):
    dropout, x = result.posteriors["dropout"], result.test.x
    (rate,) = dropout.record.settings["drop_rate"]
    silent = (dropout.weights()["down"] == 0).all("down_dim1")
    assert silent.mean().item() == pytest.approx(rate, abs=1 / 4_000)
    np.testing.assert_allclose(dropout.functions(x), dropout.take().functions(x), atol=1e-12)


@pytest.mark.filterwarnings("ignore:These predictions use an unconverged")
def test_its_run_is_stored_and_reported(result, tmp_path):
    assert result.save(tmp_path).stat().st_size > 10_000
    for name, again in pc.load(tmp_path).posteriors.items():
        assert again.predict(result.test.x).equals(result.posteriors[name].predict(result.test.x))


def test_hmc_samples_it_as_importance_sampling_does(rng):
    x, y = np.array([[-1.0], [0.2], [1.0]]), np.array([0.5, -0.3, 1.5])
    model = residual(standardize=False, likelihood={"noise_sd": 1})
    posterior = pc.fit(model, pc.Dataset(x, y), "hmc", draws=1_000)
    network = posterior.network
    prior = network.weights(NUMPY, rng.normal(size=(300_000, network.size)))
    f = network.apply(NUMPY, prior, x)[..., 0]

    def moments(power):
        share = softmax(-0.5 * power * ((f - y) ** 2).sum(axis=1))
        return share @ f, np.sqrt(share @ (f - share @ f) ** 2)

    assert matches(posterior.functions(x)[..., 0], *moments(1))
    assert not matches(posterior.functions(x)[..., 0], *moments(0.6))


@pytest.mark.parametrize("method", ["gp", "mixture"])
def test_a_method_that_cannot_serve_it_says_so_by_name(method, line):
    with pytest.raises(pc.InputError, match=f"{method}.*Residual"):
        pc.fit(residual(), line, method)
