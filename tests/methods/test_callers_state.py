"""A fit is the same whatever its caller has set, and on whatever thread it runs."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import jax
import numpy as np
import numpyro
import pytest
import threadpoolctl
import torch
from pyro import poutine

import ppl_compare as pc
from ppl_compare.methods import registry
from ppl_compare.methods.sampling import transition
from ppl_compare.methods.training import loop, tuning

MODEL = pc.Model([16, 16])
TRAINED = ["dropout", "meanfield", "mixture"]
OPTIONS = {
    **{name: {"max_steps": 12, "draws": 20, "batch_size": 16} for name in TRAINED},
    "gp": {"draws": 20},
    "hmc": {"draws": 10, "chains": 2},
    "mine": {},
}


def mine(joint, seed):
    """It draws from all three global generators, and never seeds them."""
    z = torch.randn(9, joint.size) + random.random() + np.random.rand()  # noqa: NPY002
    (gradient,) = torch.autograd.grad(joint.log_density(z.requires_grad_()).sum(), z)
    return z + 1e-6 * gradient


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(loop, "FULL_DATA_ROWS", 1)
    for name in ("HALVING_DRAWS", "FINAL_DRAWS"):
        monkeypatch.setattr(tuning, name, 5)
    pc.register_method("mine", mine)
    yield
    registry.REGISTERED.clear()


def draws(data, method, model=MODEL):
    return dict(pc.fit(model, data, method, **OPTIONS[method]).draws)


@contextmanager
def setting(change, value, before):
    change(value)
    try:
        yield
    finally:
        change(before)


TORCH_SETTINGS = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "rounded products": lambda: setting(torch.set_float32_matmul_precision, "medium", "highest"),
    "doubles": lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
    "another device": lambda: torch.device("meta"),
    "inference mode": torch.inference_mode,
    "a Pyro handler": lambda: poutine.scale(scale=0.01),
}


@pytest.mark.parametrize("method", TRAINED)
def test_no_setting_of_torch_changes_a_fit(method, line):
    expected = draws(line, method)
    for name, scope in TORCH_SETTINGS.items():
        with scope():
            np.testing.assert_equal(draws(line, method), expected, name)


def test_a_registered_method_runs_without_autocast_and_with_gradients(line):
    expected = draws(line, "mine")
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        np.testing.assert_equal(draws(line, "mine"), expected)
        assert torch.is_autocast_enabled("cpu")


def test_vi_finds_a_small_noise_under_autocast(rng):
    x = rng.normal(size=(200, 2))
    data = pc.Dataset(x, x @ [2.0, -1.0] + 0.003 * rng.normal(size=200))
    with torch.autocast("cpu", torch.bfloat16):
        sd = pc.fit(pc.Model([]), data, "meanfield").predict(x)["predictive_sd"].mean()
    assert sd == pytest.approx(0.003, rel=4.5 / np.sqrt(2 * 200))


@pytest.mark.parametrize(("method", "hidden"), [("meanfield", [150, 150]), ("gp", [1])])
def test_the_callers_number_of_threads_changes_no_fit(method, hidden, rng):
    data, found = pc.Dataset(rng.normal(size=(300, 3)), rng.normal(size=300)), []
    for count in (1, 3):
        threads = setting(torch.set_num_threads, count, torch.get_num_threads())
        with threads, threadpoolctl.threadpool_limits(count, "blas"):
            found.append(draws(data, method, pc.Model(hidden)))
    np.testing.assert_equal(*found)


def test_no_setting_of_jax_or_numpyro_changes_hmc(line):
    model = pc.Model([2])
    expected = draws(line, "hmc", model)
    transition.compiled.cache_clear()
    with (
        jax.threefry_partitionable(False),
        jax.default_prng_impl("rbg"),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_nans(True),
        jax.debug_infs(True),
        jax.disable_jit(),
        jax.transfer_guard("disallow"),
        numpyro.handlers.scale(scale=0.01),
    ):
        np.testing.assert_equal(draws(line, "hmc", model), expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_numpy_may_be_set_to_raise_on_underflow(line, tmp_path):
    model, options = pc.Model([2], likelihood={"noise_sd": 0.01}), {"hmc": {"draws": 200}}
    with np.errstate(all="raise"):
        result = pc.compare(model, line, methods=["gp"]).posteriors["gp"].predict(line.x)
        pc.compare(pc.Model([2]), line, methods=["hmc"], options=options).save(tmp_path)
        assert np.geterr()["under"] == "raise"
    assert np.isfinite(result).all(axis=None)


def state():
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()  # noqa: NPY002
    return pools, generators, random.getstate(), torch.get_num_threads()


@pytest.mark.parametrize("method", OPTIONS)
def test_three_threads_give_the_serial_answer(method, line):
    model = pc.Model([2])
    expected, before = draws(line, method, model), state()
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda _: draws(line, method, model), range(3)):
            np.testing.assert_equal(found, expected)
    assert state() == before


@pytest.mark.parametrize("method", TRAINED)
def test_another_thread_may_use_torchs_generator_meanwhile(method, line):
    expected, done = draws(line, method), threading.Event()

    def meddle():
        while not done.wait(1e-4):
            torch.rand(3)

    with torch.random.fork_rng(), ThreadPoolExecutor(1) as pool:
        pool.submit(meddle)
        try:
            np.testing.assert_equal(draws(line, method), expected)
        finally:
            done.set()
