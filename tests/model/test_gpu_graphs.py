"""Fits of traced modules on a CUDA GPU. Without one, all of these are skipped."""

import jax
import modules
import numpy as np
import pytest
import torch

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.methods.devices import Device
from ppl_compare.methods.sampling.density import jax_device, running_on
from ppl_compare.methods.torch_scope import isolated
from ppl_compare.methods.training import tuning
from ppl_compare.model.jax_namespace import JAX
from ppl_compare.model.torch_namespace import TORCH, array, tensor

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


@pytest.fixture(scope="module", params=modules.SHAPES, ids=lambda kind: kind.__name__)
def problem(request):
    net, x = modules.made(request.param, 30)
    stated = {"kind": "heteroscedastic", "scale": "sd"}
    likelihood = stated if request.param is modules.two_heads else {}
    model = pc.Model.from_torch(net.cuda(), example=x.cuda(), likelihood=likelihood)
    return Problem.pose(model, pc.Dataset(x, modules.targets(request.param, 30)))


def test_the_gradient_is_the_cpus(problem, rng):
    network = problem.network
    u = 0.5 * rng.normal(size=(2, network.size)).astype(np.float32)

    def total(xp, u):
        return (network.apply(xp, network.weights(xp, u), xp.asarray(problem.x)) ** 2).sum()

    def by_torch(device):
        with isolated(network, 0, device), torch.enable_grad():
            own = tensor(u).requires_grad_()
            return array(*torch.autograd.grad(total(TORCH, own), own))

    with running_on(jax_device(Device("cuda"))):
        by_jax = np.asarray(jax.jit(jax.grad(lambda u: total(JAX, u)))(u))
    wanted = by_torch("cpu")
    for found in (by_jax, by_torch("gpu")):
        assert np.linalg.norm(found - wanted) < 1e-4 * np.linalg.norm(wanted)


@pytest.mark.parametrize("method", ["dropout", "meanfield", "laplace"])
def test_a_seed_gives_one_fit(problem, method, monkeypatch):
    for name in ("HALVING_DRAWS", "FINAL_DRAWS"):
        monkeypatch.setattr(tuning, name, 2)
    options = {"max_steps": 6, "draws": 5, "restarts": 1, "device": "gpu"}
    a, b = (pc.fit(problem.bound.spec, problem.data, method, **options) for _ in range(2))
    np.testing.assert_array_equal(a.at(problem.data.x), b.at(problem.data.x))
