"""The device setting, as far as it can be tested without a GPU."""

import numpy as np
import pytest
import torch
from support import VARIANTS, matches, random_problem

import ppl_compare as pc
from ppl_compare.methods import mixture, torch_scope
from ppl_compare.methods.kernels import surrogate
from ppl_compare.methods.registry import METHODS
from ppl_compare.methods.training import guides, loop, tuning
from ppl_compare.model import torch_namespace


@pytest.mark.parametrize("method", [name for name in METHODS if name != "gp"])
@pytest.mark.parametrize(
    ("device", "message"),
    [("gpu:99", "finds no GPU numbered 99.*cpu"), ("tpu", "Unknown device 'tpu'"), (0, "Unknown")],
)
def test_a_missing_device_is_refused(line, method, device, message):
    with pytest.raises(pc.InputError, match=message):
        pc.fit(pc.Model([3]), line, method, device=device)


def test_compare_refuses_it_before_any_fit(line, monkeypatch):
    monkeypatch.setattr("ppl_compare.store.cache.Cache.fit", lambda *_: pytest.fail("a fit began"))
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

    monkeypatch.setattr(torch_scope, "torch_device", lambda _: torch.device("meta"))
    for module in (loop, tuning, guides, mixture, torch_namespace):
        monkeypatch.setattr(module, "array", array)
    monkeypatch.setattr(loop, "FULL_DATA_ROWS", 1)
    monkeypatch.setattr(torch.Tensor, "item", lambda _: 1.0)
    monkeypatch.setattr("pyro.poutine.trace_struct.warn_if_nan", lambda *_: None)
    monkeypatch.setattr(tuning, "FINAL_DRAWS", 2)
    problem = random_problem(rng, *VARIANTS[variant])
    pc.fit(problem.bound.spec, problem.data, method, max_steps=2, batch_size=8, draws=5)
    assert set(fetched) == {"meta"}


def test_hmc_without_its_compiled_loops_samples_the_same_posterior(line, monkeypatch):
    """A GPU takes this path."""
    model, at = pc.Model([16]), line.x[:3]
    usual = pc.fit(model, line, "hmc", draws=3_000).functions(at).to_numpy()[..., 0]
    monkeypatch.setattr(surrogate, "has_kernels", lambda _: False)
    plain = pc.fit(model, line, "hmc", draws=400, seed=1).functions(at)[..., 0]
    assert matches(plain, usual.mean((0, 1)), usual.std((0, 1)))
    assert not matches(plain, usual.mean((0, 1)), 1.25 * usual.std((0, 1)))


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_joint_follows_z_to_its_device(variant, rng):
    joint = pc.Joint._of(random_problem(rng, *VARIANTS[variant]))
    z = torch.zeros(2, joint.size, device="meta")
    assert joint.log_density(z).is_meta
    assert joint.log_likelihood(z, [0, 3]).shape == (2, 2)


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="needs torch 2.9")
@pytest.mark.parametrize("callers", ["highest", "high"])
def test_a_gpu_fit_turns_rounding_off_and_gives_the_callers_settings_back(callers, rng):
    """torch has two ways to state the precision, and refuses to read a mixture of them."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn

    def settings():
        return matmul.fp32_precision, cudnn.conv.fp32_precision, cudnn.deterministic

    problem = random_problem(rng, *VARIANTS["conv"])
    torch.set_float32_matmul_precision(callers)
    try:
        before = settings()
        with torch_scope.repeatable_in_full_precision("cuda"):
            assert settings() == ("ieee", "ieee", True) != before
            pc.fit(problem.bound.spec, problem.data, "meanfield", max_steps=2, draws=5)
        assert settings() == before
        assert (torch.get_float32_matmul_precision(), cudnn.allow_tf32) == (callers, True)
    finally:
        torch.set_float32_matmul_precision("highest")
