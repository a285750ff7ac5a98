"""map, ensemble, laplace, lowrank and langevin: against closed forms, and on every model."""

from dataclasses import replace
from itertools import product

import jax
import numpy as np
import pyro
import pytest
import torch
from scipy import optimize, special
from support import OTHER_LIKELIHOODS, VARIANTS, exact_linear, linear, matches, random_problem

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.methods import langevin, laplace
from ppl_compare.methods.kernels import coordinates, surrogate
from ppl_compare.methods.sampling import density, minibatch
from ppl_compare.methods.torch_scope import isolated
from ppl_compare.methods.training.elbo import pyro_model
from ppl_compare.methods.training.guides import FactorStack
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.torch_namespace import TORCH, tensor
from ppl_compare.posterior.record import Record
from ppl_compare.store.posteriors import read_posterior, write_posterior

NOISE = 0.5
EVERY = VARIANTS | OTHER_LIKELIHOODS
# Sums and differences of weights, so that the correlations must be right too.
AT = np.vstack([np.eye(3), [[1, 1, 1], [1, -1, 0], [0, 1, 1]]])


def regression(rows, correlation=0.85):
    """The rows, and the posterior's mean and sd at `AT`; and the sd if weights were independent."""
    rng = np.random.default_rng(0)
    x = rng.multivariate_normal(np.zeros(3), correlation + (1 - correlation) * np.eye(3), size=rows)
    y = x @ [1.5, -1.0, 0.5] + NOISE * rng.normal(size=rows)
    mean, precision = exact_linear(x, y, NOISE)
    sd = np.sqrt(np.diag(AT @ np.linalg.solve(precision, AT.T)))
    return pc.Dataset(x, y), AT @ mean, sd, np.sqrt(AT**2 @ (1 / np.diag(precision)))


@pytest.mark.parametrize(("method", "draws"), [("map", 1), ("ensemble", 10)])
def test_each_mode_of_a_linear_model_is_the_ridge_solution(method, draws):
    data, mean, sd, _ = regression(50)
    posterior = pc.fit(linear(3, NOISE), data, method)
    f = posterior.functions(AT).to_numpy()[0, :, :, 0]
    assert (posterior.converged, posterior.record.finite, len(f)) == (True, True, draws)
    assert (np.abs(f - mean) < 0.01 * sd).all()
    assert (np.abs(AT @ np.linalg.lstsq(data.x, data.y[:, 0])[0] - mean) > 0.1 * sd).any()


@pytest.mark.parametrize("method", ["laplace", "lowrank", "langevin"])
def test_a_linear_posterior_is_found_with_its_correlations(method):
    data, mean, sd, independent = regression(50)
    posterior = pc.fit(linear(3, NOISE), data, method)
    f = posterior.functions(AT)[..., 0]
    assert posterior.converged
    assert matches(f, mean, sd)
    assert not matches(f, mean, independent)
    assert not matches(f, mean + 0.3 * sd, sd)


def test_langevin_on_mini_batches_is_within_the_heat_that_it_allows(monkeypatch):
    data, mean, sd, _ = regression(400, correlation=0.3)

    def errors(**options):
        posterior = pc.fit(linear(3, NOISE), data, "langevin", batch_size=100, chains=16, **options)
        f = posterior.functions(AT).to_numpy()[..., 0]
        return posterior, np.abs(f.mean((0, 1)) - mean) / sd, f.std((0, 1)) / sd

    posterior, shift, ratio = errors()
    error = 4.5 / np.sqrt(posterior.record.settings["ess_bulk_min"])
    assert posterior.converged
    assert shift.max() < error
    assert (
        1 - error / 2**0.5
        < ratio.min()
        <= ratio.max()
        < (1 + minibatch.EXCESS_TEMPERATURE) ** 0.5 + error / 2**0.5
    )
    monkeypatch.setattr(minibatch, "EXCESS_TEMPERATURE", 5.0)
    assert errors(max_steps=2_000)[2].max() > 1.5


def test_langevin_shortens_a_step_whose_error_it_can_see(monkeypatch):
    data, mean, sd, _ = regression(50)
    advance = langevin.FullBatchChains.advance

    def biased(self, draws, spacing):
        z, fits = advance(self, draws, spacing)
        return z + 0.025 * np.square(self.phases, dtype=z.dtype)[:, None, None], fits

    usual = pc.fit(linear(3, NOISE), data, "langevin").record.settings["step_size"]
    monkeypatch.setattr(langevin.FullBatchChains, "advance", biased)
    posterior = pc.fit(linear(3, NOISE), data, "langevin")
    assert posterior.converged
    assert posterior.record.settings["step_size"] < 0.6 * usual
    assert (np.abs(posterior.functions(AT)[..., 0].mean(("chain", "draw")) - mean) < 0.3 * sd).all()


def test_langevin_keeps_its_step_when_it_only_lacks_draws(monkeypatch):
    monkeypatch.setattr(langevin, "USUAL_ESS", 1e9)
    monkeypatch.setattr(langevin.FullBatchChains, "shorten", None)  # fails if it is called
    posterior = pc.fit(linear(3, NOISE), regression(50)[0], "langevin", max_steps=10_000)
    assert not posterior.converged
    assert posterior.record.settings["floor"] < langevin.MOST_FLOOR


@pytest.mark.parametrize("kind", ["heteroscedastic", "poisson"])
def test_the_samplers_start_where_the_prior_would_overflow(kind, rng, monkeypatch):
    model = pc.Model([4], prior={"weight_sd": 30.0}, likelihood={"kind": kind})
    problem = Problem.pose(model, pc.Dataset(rng.normal(size=(200, 1)), rng.poisson(20, 200)))
    place = density.Density.of(problem, jax.devices()[0])
    gradient = jax.jit(jax.grad(surrogate.plain(problem.bound, place.target, 1.0, 0.01)))

    def steepest():
        return np.abs([gradient(place.dispersed(rng)) for _ in range(20)]).max()

    assert steepest() < 1e12
    monkeypatch.setattr(density, "STEEPEST", np.inf)
    assert not steepest() < 1e12


def test_langevin_cannot_vouch_for_itself():
    one, other = (pc.fit(linear(3, NOISE), regression(50)[0], "langevin", seed=s) for s in (0, 1))
    assert (one.converged, other.converged) == (True, True)
    assert pc.Judge(one)(other)["verdict"] == "inconclusive"


def test_langevin_chains_in_different_modes_have_not_converged():
    x = np.linspace(-2, 2, 60)
    model, data = pc.Model([1], likelihood={"noise_sd": 0.1}), pc.Dataset(x[:, None], np.abs(x))
    posterior = pc.fit(model, data, "langevin", max_steps=20_000)
    assert not posterior.converged
    assert posterior.record.settings["rhat_max"] > 1.3


def test_the_noise_of_a_network_that_can_interpolate_is_that_of_new_rows(rng):
    x = rng.normal(size=(80, 8))
    data = pc.Dataset(x, x[:, 0] + NOISE * rng.normal(size=80))
    assert 0.8 * NOISE < pc.fit(pc.Model([50]), data, "map").noise().item() < 1.5 * NOISE


def test_laplace_has_the_hessian_of_a_logistic_regression(rng):
    x = rng.normal(size=(40, 2)) @ [[1.0, 0.7], [0.0, 0.7]]
    y = rng.random(40) < special.expit(x @ [2.0, -1.0])
    best = optimize.minimize(
        lambda w: w @ w / 4 - special.log_expit(np.where(y, 1, -1) * (x @ w)).sum(), np.zeros(2)
    ).x  # the difference of two N(0, 1) weights is N(0, 2)
    p, at = special.expit(x @ best), np.array([[1.0, 0.0], [1.0, -1.0]])
    covariance = np.linalg.inv(np.eye(2) / 2 + x.T * (p * (1 - p)) @ x)
    f = pc.fit(linear(2, "learned"), pc.Dataset(x, y), "laplace").functions(at)
    spread = rng.multivariate_normal([0, 0], covariance, 20_000)

    def minus_elbo(stretch):
        w = stretch * best + np.r_[spread, -spread]
        fit = special.log_expit(np.where(y, 1, -1) * (w @ x.T)).sum(1).mean()
        return w.mean(0) @ w.mean(0) / 4 - fit

    mode, best = best, best * optimize.minimize_scalar(minus_elbo, bounds=(1, 2)).x
    odds, sd = f.sel(output="True") - f.sel(output="False"), np.diag(at @ covariance @ at.T) ** 0.5
    assert matches(odds, at @ best, sd)
    assert not matches(odds, at @ best, 0.9 * sd)
    assert not matches(odds, at @ mode, sd)


@pytest.mark.parametrize("variant", EVERY)
def test_curvature_is_the_variance_of_the_score(variant, rng):
    """Or for a negative binomial, whose curvature depends on y, its mean is."""
    problem = random_problem(rng, *EVERY[variant])
    likelihood, count = problem.likelihood, 40_000
    own = likelihood.split(np.exp(0.3 * rng.normal(size=likelihood.size)))
    f = np.tile(0.5 * rng.normal(size=likelihood.functions), (count, 1))
    offset = np.array(getattr(likelihood, "offset", 0.0))
    stated = {name: np.array(v)[None, None] for name, v in (own | dict(likelihood.fixed)).items()}
    y = likelihood.predictive((f + offset)[:, None], stated).sample(rng)[:, 0]
    y = np.eye(likelihood.outputs)[y[:, 0]] if likelihood.one_hot else y.astype(float)
    y = np.log(y) if likelihood.kind == "log-normal" else y
    at = torch.tensor(f, requires_grad=True)
    fit = likelihood.log_prob(TORCH, at, torch.tensor(y), {n: tensor(v) for n, v in own.items()})
    score = torch.autograd.grad(fit.sum(), at)[0].numpy()
    roots = likelihood.curvature_root(f, y, own)
    gaps = score[:, :, None] * score[:, None] - roots.mT @ roots
    error = 4.5 * gaps.std(axis=0) / np.sqrt(count) + 1e-6
    assert (np.abs(gaps.mean(axis=0)) < error).all()
    assert (0.2 * np.diag((roots.mT @ roots).mean(axis=0)) > np.diag(error)).all()


@pytest.mark.parametrize(
    ("variant", "rows", "curvature"),
    [
        ("relu", 60, "full"),
        ("relu", 10, "full"),  # fewer rows than parameters
        ("tanh-deep-learned", 23, "full"),
        ("conv", 23, "full"),
        ("negative-binomial", 23, "full"),
        ("sigmoid-classes", 23, "last-layer"),
        ("sigmoid-classes", 400, "sketched"),
        ("relu", 23, "diagonal"),
    ],
)
def test_laplace_is_the_gaussian_of_the_linearised_network(
    variant, rows, curvature, rng, monkeypatch
):
    problem = random_problem(rng, *EVERY[variant], rows=rows)
    bound, network = problem.bound, problem.network
    z, at = rng.normal(size=bound.size).astype(np.float32), rng.normal(size=(3, 3))
    if curvature == "sketched":
        curvature = "last-layer"
        monkeypatch.setattr(laplace, "MOST_WORK", rows * 21**2)
        assert laplace.form_of(problem, curvature).sketched
    options = laplace.Options(curvature=curvature).checked(problem)
    posterior = laplace.around(problem, z, options, Record("laplace", 0, True, "", {}))
    varies = np.r_[*(network.parameters[n].span for n in laplace.form_of(problem, curvature).names)]

    def linearised(x):
        def f(u):
            return bound.f(TORCH, network.weights(TORCH, u), tensor(x))

        u = tensor(z[: network.size])
        return f(u).numpy(), torch.autograd.functional.jacobian(f, u).numpy()[..., varies]

    f, jacobian = linearised(problem.x)
    own = problem.likelihood.split(np.exp(z[network.size :]))
    g = np.vstack(problem.likelihood.curvature_root(f.astype(float), problem.y, own) @ jacobian)
    precision = np.eye(len(varies)) + g.T @ g
    precision = np.diag(np.diag(precision)) if curvature == "diagonal" else precision
    f, jacobian = linearised(problem.encoding.encode_x(at))
    units, jacobian = problem.likelihood.f_units(problem.encoding.units), np.vstack(jacobian)
    sd = (
        np.diag(jacobian @ np.linalg.solve(precision, jacobian.T)).reshape(f.shape) ** 0.5
        * units.sd
    )
    found, mean = posterior.at(at).reshape(1, -1, f.size), (f * units.sd + units.mean).ravel()
    assert matches(found, mean, sd.ravel())
    assert not matches(found, mean, 1.15 * sd.ravel())


def test_laplace_is_linear_at_a_row_beside_a_kink(rng):
    model = pc.Model([1], standardize=False, likelihood={"noise_sd": 1.0})
    problem = Problem.pose(model, pc.Dataset(rng.normal(size=(9, 1)), rng.normal(size=9)))
    z, options = np.float32([1, 0, 1, 0]), laplace.Options().checked(problem)
    posterior = laplace.around(problem, z, options, Record("laplace", 0, True, "", {}))
    near, clear = posterior.at(np.array([[1e-7], [1e-4]]))[0, ..., 0].T
    assert near == pytest.approx(clear, abs=1e-3)


def test_laplace_takes_the_fullest_curvature_that_fits(rng):
    def chosen(hidden, rows, **options):
        problem = random_problem(rng, pc.Model(hidden), rows=rows)
        return laplace.Options(**options).checked(problem).curvature

    assert chosen([200, 200], 100) == "full"
    assert chosen([200, 200], 10_000) == "last-layer"
    assert chosen([10_000], 10_000) == "diagonal"
    with pytest.raises(pc.InputError, match=r"full curvature is too large.*last-layer or diagonal"):
        chosen([200, 200], 10_000, curvature="full")


def test_the_low_rank_elbo_and_its_gradient_are_those_of_pyros_own_guide(rng):
    problem, repeats = random_problem(rng, pc.Model([2], activation="tanh"), inputs=2), 40_000
    size, batch, calls = problem.bound.size, torch.arange(problem.rows), 1_000
    start = np.r_[rng.normal(size=size) / 2, np.full(size, -1.5), 2 * rng.normal(size=2 * size)]
    with isolated(problem.network, 0, "cpu"):
        stack = FactorStack(problem, 2)
        few, gradient = tensor(start).repeat(repeats // calls, 1), stack.gradient
        # The replicas of one call share some random numbers, so only calls are independent.
        each = ([stack.loss(few, batch)[:, None], gradient(few, batch)] for _ in range(calls))
        ours = torch.stack([torch.cat(parts, 1).mean(0) for parts in each])
    values = tensor(start).repeat(repeats, 1)
    torch.manual_seed(0)
    mean, sd = stack.unpack(values.requires_grad_())
    guide = pyro.distributions.LowRankMultivariateNormal(
        mean, sd[..., None] * stack.factors(values).mT, sd**2
    )
    conditioned = pyro.condition(pyro_model, {"z": (z := guide.rsample())})
    joint = pyro.poutine.trace(conditioned).get_trace(problem.bound, stack.x, stack.y)
    joint.compute_log_prob()
    loss = guide.log_prob(z) - sum(
        joint.nodes[name]["log_prob"] for name in joint.observation_nodes
    )
    theirs = torch.cat([loss.detach()[:, None], torch.autograd.grad(loss.sum(), values)[0]], 1)
    error = 4.5 * (ours.var(0) / calls + theirs.var(0) / repeats).sqrt()
    assert ((ours.mean(0) - theirs.mean(0)).abs() < error).all()
    assert 0.5 * stack._gram(stack.factors(values[:1])).logdet() > 2 * error[0]


@pytest.mark.parametrize(
    "model",
    [pc.Model([16]), pc.Model([], likelihood={"noise_sd": 0.1}), pc.Model([]), pc.Model([4, 4])],
)
def test_a_start_is_carried_into_the_samplers_coordinates(model, wave, rng):
    problem = Problem.pose(model, wave)
    bound, plain = problem.bound, rng.normal(size=problem.bound.size)
    own = coordinates.choose(problem)
    z = own.pack(bound, plain, problem.x)
    u, logs, _ = own.unpack(NUMPY, bound, z, lambda weights: bound.f(NUMPY, weights, problem.x))
    assert np.r_[u, logs] == pytest.approx(plain, abs=1e-4)
    assert z != pytest.approx(plain, abs=0.1)


@pytest.mark.parametrize(
    ("method", "variant"),
    [
        *product(("map", "ensemble", "laplace", "lowrank", "mini-batches"), EVERY),
        *product(["langevin"], ("conv-deep-learned", "student-t", "single-logit")),  # each compiles
    ],
)
def test_any_model_is_fitted_stored_and_not_called_converged_too_soon(
    method, variant, rng, tmp_path
):
    problem = random_problem(rng, *EVERY[variant])
    options = {"batch_size": 8, "max_steps": 40} if method == "mini-batches" else {"max_steps": 12}
    options |= {"draws": 20} if method in ("laplace", "lowrank") else {}
    name = "langevin" if method == "mini-batches" else method
    posterior = pc.fit(problem.bound.spec, problem.data, name, **options)
    assert not posterior.converged
    assert "raise max_steps" in posterior.record.status
    write_posterior(tmp_path / "fit.nc", posterior)
    stored = replace(read_posterior(tmp_path / "fit.nc"), train=posterior.train)
    assert np.isfinite(f := posterior.at(problem.data.x)).all()
    assert np.array_equal(stored.at(problem.data.x), f)
    assert stored.weights().equals(posterior.weights())
    assert {*posterior.network.parameters} <= {*stored.weights()}


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("ensemble", {"members": 1}, "members"),
        ("laplace", {"curvature": "kron"}, "Unknown curvature"),
        ("lowrank", {"rank": 1_000}, "rank"),
        ("langevin", {"start": [1.0, 2.0]}, "vector z of 14"),
        ("langevin", {"chains": 1}, "chains"),
    ],
)
def test_bad_options_are_refused(line, method, options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.fit(pc.Model([3]), line, method, **options)


def test_laplace_does_not_misclassify_where_classes_are_nearly_separable(rng):
    y = np.arange(1_300) % 4
    data = pc.Dataset(5 * np.eye(12)[y] + rng.normal(size=(len(y), 12)), y)
    train, test = data.take(np.arange(300)), data.take(np.arange(300, len(y)))
    posterior = pc.fit(
        pc.Model([], prior={"weight_sd": 12}), train, "laplace", draws=200, restarts=1
    )
    back = posterior.record.settings["stretch"] - 1
    draws = {name: each - back * posterior.mode[name] for name, each in posterior.draws.items()}
    losses = [
        -each.score(test)["log_likelihood"] for each in (posterior, replace(posterior, draws=draws))
    ]
    assert losses[0] < losses[1] / 2
