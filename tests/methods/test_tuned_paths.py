"""Each fast path equals the plain model that it stands beside."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pyro
import pytest
import torch
from pyro.infer import Trace_ELBO
from support import OTHER_LIKELIHOODS, VARIANTS, agree, random_problem

import ppl_compare as pc
from ppl_compare.methods.kernels import coordinates, fused, surrogate
from ppl_compare.methods.sampling import transition
from ppl_compare.methods.sampling.density import Density
from ppl_compare.methods.sampling.sampler import Sampler
from ppl_compare.methods.sampling.unadjusted import Langevin
from ppl_compare.methods.torch_scope import seeded
from ppl_compare.methods.training import guides
from ppl_compare.methods.training.dropout_stack import DropoutStack
from ppl_compare.methods.training.elbo import pyro_model
from ppl_compare.methods.training.loop import Stack
from ppl_compare.methods.training.options import Candidate
from ppl_compare.model.namespace import NUMPY
from ppl_compare.posterior.evaluation import Evaluator

# Wide enough for the trend to be damped.
WIDE = {
    "wide": (pc.Model([17], prior={"bias_sd": 0.7}, likelihood={"noise_prior_sd": 2}), 1, 0),
    "wide-tanh-learned": (pc.Model([33], activation="tanh", prior={"weight_sd": "learned"}), 1, 0),
    "wide-fixed-noise": (
        pc.Model([16], prior={"weight_sd": "learned"}, likelihood={"noise_sd": 0.4}),
        1,
        0,
    ),
}
EVERY = VARIANTS | WIDE | OTHER_LIKELIHOODS


@pytest.mark.parametrize(
    ("unit", "rows", "inputs", "hidden", "outputs"),
    [
        ("ramp", 1, 1, 1, 1),
        ("ramp", 1100, 9, 17, 3),
        ("tanh", 497, 4, 15, 1),
        ("tanh", 16, 3, 2, 10),
    ],
)
def test_fused_layer_and_its_gradient(unit, rows, inputs, hidden, outputs, rng):
    shapes = [(rows, inputs), (rows, outputs), (inputs, hidden), (hidden,), (hidden, outputs)]
    x, cotangent, *weights = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    layer = fused.FusedLayer(unit, rows, inputs, hidden, outputs)
    plain = {
        "tanh": jnp.tanh,
        "ramp": lambda a: jnp.where(a > 1, a - 0.5, jnp.maximum(a, 0) ** 2 / 2),
    }[unit]

    @jax.jit
    def both(weights):
        pairs = (
            jax.vjp(f, *weights)
            for f in (partial(layer, layer.pack(x)), lambda w, b, v: plain(x @ w + b) @ v)
        )
        return [(f, *pull(cotangent)) for f, pull in pairs]

    for found, expected in zip(*both(weights), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize("variant", [*EVERY, "tanh"])
def test_the_surrogate_tends_to_the_numpyro_model(variant, rng):
    problem = random_problem(rng, *EVERY.get(variant, (pc.Model([6], activation="tanh"), 1, 3)))
    bound, target = (
        problem.bound,
        surrogate.Target(problem.x, problem.y, coordinates.choose(problem)),
    )

    @jax.jit
    def both(z):
        tuned = surrogate.compiled if surrogate.has_kernels(bound) else surrogate.plain
        smooth = tuned(bound, target, 0.7, jnp.float32(1e-6))
        return jax.grad(smooth)(z), jax.grad(
            lambda z: transition.exact_point(bound, target, 0.7, z).energy
        )(z)

    found, expected = both(0.5 * rng.normal(size=bound.size))
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("variant", ["relu", *WIDE])
def test_the_regression_kernel_is_the_plain_surrogate(variant, rng):
    problem = random_problem(rng, *EVERY[variant], rows=530, inputs=5)
    bound, chosen = problem.bound, coordinates.choose(problem)
    target = surrogate.Target(problem.x, problem.y, chosen)
    z = 0.7 * rng.normal(size=(2, len(chosen.stride)))
    traced = jax.make_jaxpr(jax.grad(surrogate.compiled(bound, target, 0.7, 0.3)))(z[0])
    assert str(traced).count("ffi_call") == 1
    (found, gradient), (expected, plain) = (
        jax.jit(lambda z, energy=energy: jax.lax.map(jax.value_and_grad(energy), z))(z)
        for energy in (
            path(bound, target, 0.7, jnp.float32(0.3))
            for path in (surrogate.compiled, surrogate.plain)
        )
    )
    np.testing.assert_allclose(np.diff(found), np.diff(expected), atol=1e-5 * max(abs(expected)))
    np.testing.assert_allclose(gradient, plain, atol=1e-4 * np.abs(plain).max())


@pytest.mark.parametrize("variant", ["relu", "tanh-deep-learned", "linear", *WIDE])
def test_the_change_of_coordinates_has_a_constant_jacobian(variant, rng):
    problem = random_problem(rng, *EVERY[variant])
    bound, target = (
        problem.bound,
        surrogate.Target(problem.x, problem.y, coordinates.choose(problem)),
    )
    assert target.coordinates.level_step is not None or target.coordinates.root is not None
    assert (target.coordinates.damping is not None) == (variant in WIDE)

    def parameters(z):
        values = transition.exact_point(bound, target, 1.0, z).values
        return jnp.concatenate(
            [values[: bound.network.size], jnp.log(values[bound.network.size :])]
        )

    jacobians = jax.jit(jax.vmap(jax.jacfwd(parameters)))(
        rng.normal(size=(3, len(target.coordinates.stride)))
    )
    assert np.ptp(np.linalg.slogdet(np.asarray(jacobians, dtype=float))[1]) < 1e-3


@pytest.mark.parametrize("variant", [*VARIANTS, *OTHER_LIKELIHOODS])
@pytest.mark.parametrize("folds", [1, 2])
@pytest.mark.parametrize("cached", [1, 10**6], ids=["in groups", "at once"])
def test_dropouts_written_gradient_is_autograds(variant, folds, cached, rng, monkeypatch):
    monkeypatch.setattr("ppl_compare.methods.kernels.backprop.CACHED_VALUES", cached)
    problem = random_problem(rng, *EVERY[variant])
    layers = problem.network.depth
    choices = [Candidate((0.3,) * layers, 0.5), Candidate((0.0, *[0.1] * (layers - 1)), 4.0)]
    stack = DropoutStack(problem, choices, torch.arange(20).view(folds, -1))
    values = torch.tensor(
        rng.normal(size=stack.penalty.shape), dtype=torch.float32, requires_grad=True
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        (expected,) = torch.autograd.grad(stack.loss(values, torch.arange(7)).sum(), values)
        torch.manual_seed(0)
        found = stack.gradient(values.detach(), torch.arange(7))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5 * float(expected.abs().max()))


@pytest.mark.parametrize("variant", EVERY)
@pytest.mark.usefixtures("one_torch_thread")
def test_the_guides_written_gradient_is_autograds_through_pyro(variant, rng):
    stack = guides.GuideStack(random_problem(rng, *EVERY[variant]))
    size, batch = len(stack.units), torch.arange(7)
    start = np.c_[0.5 * rng.normal(size=(3, size)), rng.uniform(-2, -1, (3, size))]
    found = []
    for gradient in (partial(Stack.gradient, stack), stack.gradient):
        with seeded(0), pyro.validation_enabled(False):
            found.append(gradient(torch.tensor(start, dtype=torch.float32), batch))
    np.testing.assert_allclose(*found, rtol=1e-3, atol=1e-5 * float(found[0].abs().max()))


@pytest.mark.parametrize("variant", [*VARIANTS, "blanks"])
@pytest.mark.usefixtures("one_torch_thread")
def test_the_last_masks_are_averaged_exactly(variant, rng):
    problem = random_problem(rng, *EVERY[variant])
    choices = [Candidate((0.3,) * problem.network.depth)]
    stack = DropoutStack(problem, choices, torch.arange(problem.rows)[None])
    values = torch.tensor(rng.normal(size=stack.penalty.shape), dtype=torch.float32)
    every = torch.arange(problem.rows).repeat(100)
    assert (stack.averaged is not None) == problem.likelihood.quadratic
    with seeded(0):
        averaged = [float(stack.loss(values, every)) for _ in range(30)]
        stack.averaged = None
        assert agree(averaged, [float(stack.loss(values, every)) for _ in range(30)])
        stack.keep[-1] = None
        assert not agree(averaged, [float(stack.loss(values, every)) for _ in range(30)])


@pytest.mark.parametrize("variant", [*VARIANTS, "blanks"])
@pytest.mark.usefixtures("one_torch_thread")
def test_the_local_elbo_is_pyros_plain_elbo_on_average(variant, rng):
    problem = random_problem(rng, *EVERY[variant])
    stack, rows = guides.GuideStack(problem), torch.arange(problem.rows)
    size, repeats, copies = len(stack.units), 60, 200
    values = torch.tensor(
        np.r_[0.5 * rng.normal(size=size), rng.uniform(-1.6, -0.8, size)], dtype=torch.float32
    )
    model = partial(pyro_model, problem.bound, stack.x, stack.y)

    def plain(values):
        guide = partial(guides.pyro_guide, *stack.unpack(values.expand(copies, -1)))
        return [Trace_ELBO().loss(model, guide) / copies for _ in range(repeats)]

    with torch.random.fork_rng(), pyro.validation_enabled(False):
        torch.manual_seed(0)
        local = [float(stack.loss(values.expand(20, -1), rows).mean()) for _ in range(3 * repeats)]
        assert agree(local, plain(values))
        assert not agree(local, plain(torch.cat([values[:size], values[size:] - 1])))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("shared", [False, True])
def test_tiled_evaluation_is_the_forward_pass(variant, shared, rng):
    bound = random_problem(rng, *VARIANTS[variant]).bound
    network = bound.network
    weights, x = (
        network.weights(NUMPY, rng.normal(size=(2, 101, network.size))),
        rng.normal(size=(600, 3)),
    )
    for name in {"w0", "b0"} & set(weights) if shared else ():
        weights[name][:] = weights[name][0, 0]
    expected = bound.f(NUMPY, weights, x).reshape(202, 600, -1)
    np.testing.assert_allclose(Evaluator.of(bound, weights)(x), expected, rtol=1e-9, atol=1e-11)


def wrong_kernels(bound, target, beta, corner):
    return surrogate.plain(bound, target, 0.5 * beta, corner)


def broken_kernels(*_):
    raise RuntimeError("no target for this processor")


@pytest.mark.parametrize(
    ("kernels", "cause"), [(wrong_kernels, "another gradient"), (broken_kernels, "no target")]
)
def test_kernels_that_fail_give_way_to_the_plain_path(kernels, cause, line, monkeypatch):
    fit = partial(pc.fit, pc.Model([3]), line, "hmc", draws=20, chains=2)
    monkeypatch.setattr(surrogate, "compiled", kernels)
    with pytest.warns(UserWarning, match=f"without its compiled kernels.*{cause}"):
        found = fit()
    monkeypatch.setattr(surrogate, "has_kernels", lambda _: False)
    assert found.weights().equals(fit().weights())


@pytest.mark.filterwarnings("error:HMC runs without")
@pytest.mark.parametrize("variant", ["relu", "single-logit", "wide-tanh-learned"])
def test_sound_kernels_pass_their_check(variant, rng):
    problem = random_problem(rng, *EVERY[variant])
    density = Density.of(problem, jax.devices("cpu")[0])
    assert Sampler.of(density, 0).transitions is transition.compiled(
        problem.bound, surrogate.compiled
    )
    assert Langevin.of(density).smoothed is surrogate.compiled
