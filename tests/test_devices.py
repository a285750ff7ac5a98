"""The device setting. The tests that need a GPU are skipped without one."""

import numpy as np
import pytest
import torch
from support import VARIANTS, matches, one_weight, random_problem

import ppl_compare as pc
from ppl_compare.methods import METHODS, dropout, meanfield, mixture
from ppl_compare.methods.sampling import transition
from ppl_compare.methods.training import backend, loop, tuning


@pytest.mark.parametrize("method", [name for name in METHODS if name != "gp"])
@pytest.mark.parametrize(
    ("device", "message"),
    [("gpu:99", "finds no GPU numbered 99.*cpu"), ("tpu", "Unknown device 'tpu'"), (0, "Unknown")],
)
def test_a_missing_device_is_refused(line, method, device, message):
    with pytest.raises(pc.InputError, match=message):
        pc.fit(pc.Model([3]), line, method, device=device)


def test_compare_refuses_it_before_any_fit(line, monkeypatch):
    monkeypatch.setattr("ppl_compare.runs.cache.Cache.fit", lambda *_: pytest.fail("a fit began"))
    with pytest.raises(pc.InputError, match="no GPU"):
        pc.compare(pc.Model([3]), line, device="gpu:99")


@pytest.mark.parametrize("method", ["dropout", "meanfield", "mixture"])
@pytest.mark.parametrize("variant", ["tanh-deep-learned", "sigmoid-classes", "gelu-fixed-noise"])
def test_no_tensor_is_left_on_the_cpu(method, variant, rng, monkeypatch):
    """torch's `meta` device holds no values, but like a GPU it refuses to mix with the CPU."""
    fetched = []

    def array(values):
        fetched.append(values.device.type)
        return np.ones(values.shape, np.float32)

    monkeypatch.setattr(backend, "torch_device", lambda _: torch.device("meta"))
    for module in (loop, tuning, dropout, meanfield, mixture):
        monkeypatch.setattr(module, "array", array)
    monkeypatch.setattr(loop, "PRECISE_ROWS", 1)
    monkeypatch.setattr(torch.Tensor, "item", lambda _: 1.0)
    monkeypatch.setattr("pyro.infer.trace_elbo.warn_if_nan", lambda *_: None)
    monkeypatch.setattr(tuning, "FINAL_DRAWS", 2)
    problem = random_problem(rng, *VARIANTS[variant])
    pc.fit(problem.network.model, problem.data, method, max_steps=2, batch_size=8, draws=5)
    assert set(fetched) == {"meta"}


def test_hmc_without_its_compiled_loops_samples_the_same_posterior(line, monkeypatch):
    """A GPU takes this path."""
    model, at = pc.Model([16]), line.x[:3]
    usual = pc.fit(model, line, "hmc", draws=3_000).functions(at).to_numpy()[..., 0]
    compiled = transition.compiled
    monkeypatch.setattr(transition, "compiled", lambda network, _: compiled(network, False))
    plain = pc.fit(model, line, "hmc", draws=400, seed=1).functions(at)[..., 0]
    assert matches(plain, usual.mean((0, 1)), usual.std((0, 1)))
    assert not matches(plain, usual.mean((0, 1)), 1.25 * usual.std((0, 1)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    ("method", "options", "mean", "sd"),
    [
        ("hmc", {}, 1.905, 0.218),
        ("meanfield", {}, 1.905, 0.218),
        ("dropout", {"drop_rate": 0.2, "drop_inputs": True}, 0.8 * 1.905, 0.762),
    ],
)
def test_one_weight_on_a_gpu(method, options, mean, sd):
    f = pc.fit(*one_weight(20), method, device="gpu", **options).functions([[1.0]])
    assert (f.mean().item(), f.std().item()) == pytest.approx((mean, sd), abs=0.02)
