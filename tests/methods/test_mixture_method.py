"""The Bernoulli mixture as a variational family."""

from functools import partial

import numpy as np
import pyro
import pytest
import torch
from pyro.infer import Trace_ELBO
from scipy.integrate import quad
from scipy.special import logit
from scipy.stats import entropy, norm
from support import STANDARD_ERRORS, VARIANTS, agree, linear, one_weight, random_problem

import ppl_compare as pc
from ppl_compare.methods import mixture
from ppl_compare.methods.training import loop
from ppl_compare.methods.training.elbo import pyro_model
from ppl_compare.model import divergence
from ppl_compare.model.namespace import NUMPY


def moments(posterior):
    f = posterior.functions([[1.0]])
    return f.mean().item(), f.std().item()


def test_a_vanishing_sigma_gives_dropout():
    fit = pc.fit(*one_weight(20), "mixture", sigma=1e-4, drop_rate=0.2, drop_inputs=True)
    mean, sd = moments(fit)
    assert (mean / 0.8, sd) == pytest.approx((1.905, 0.762), abs=0.005)
    assert fit.converged


def test_as_sigma_vanishes_the_elbo_is_dropouts_objective_and_a_constant(line):
    model = pc.Model([4], activation="tanh", likelihood={"noise_sd": 1.0})
    fit = partial(pc.fit, model, line, drop_rate=0.2, max_steps=1_200, draws=10)
    dropout = fit("dropout")
    rows = dropout.network.parameters.values()

    def gap(sigma):
        constant = sum(np.prod(row.shape) * (np.log(row.sd / sigma) - 0.5) for row in rows)
        constant -= 4 * entropy([0.2, 0.8])
        elbo = fit("mixture", sigma=sigma).record.settings["elbo"]
        return abs(elbo + constant + dropout.record.settings["objective"])

    assert gap(1e-4) < loop.tolerance(dropout.network, len(line)) < gap(0.3) / 10


def test_with_nothing_dropped_it_is_the_exact_gaussian():
    fit = pc.fit(*one_weight(20), "mixture")
    assert moments(fit) == pytest.approx((1.905, 0.218), abs=0.005)
    # So its ELBO is the evidence: y ~ N(0, I + 11ᵀ).
    evidence = -0.5 * (20 * np.log(2 * np.pi) + np.log(21) + 80 - 1_600 / 21)
    assert fit.record.settings["elbo"] == pytest.approx(evidence, abs=0.01)


@pytest.mark.parametrize("separation", [0.0, 0.5, 2.0, 5.0, 30.0])
@pytest.mark.parametrize("keep", [0.5, 0.9, 0.998])
def test_the_kl_term_is_the_integral(separation, keep):
    sigma, mean = 0.1, 0.1 * separation

    def integrand(w):
        log_q = np.logaddexp(
            *(np.log(p) + norm.logpdf(w, m, sigma) for p, m in ((keep, mean), (1 - keep, 0)))
        )
        return np.exp(log_q) * (log_q - norm.logpdf(w))

    exact = quad(integrand, -1, mean + 1, points=[0, mean])[0]
    gaussian = 0.5 * (mean**2 + sigma**2 - 1) - np.log(sigma)
    saved = divergence.saving(NUMPY, np.array(mean**2), sigma, np.array(logit(keep)))
    assert gaussian - saved == pytest.approx(exact, abs=1e-4)


def stack_and_values(variant, rng):
    problem = random_problem(rng, *VARIANTS[variant])
    stack = mixture.MixtureStack(problem, mixture.Options(drop_inputs=True).checked(problem))
    spreads = rng.uniform(-2, -1.2, problem.network.depth + stack.others)
    values = np.r_[
        0.7 * rng.normal(size=len(stack.units)), spreads, rng.normal(1, 0.5, sum(stack.logits))
    ]
    return stack, torch.tensor(values, dtype=torch.float32)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.usefixtures("one_torch_thread")
def test_the_objective_is_pyros_plain_elbo_on_average(variant, rng):
    stack, values = stack_and_values(variant, rng)
    model, rows = partial(pyro_model, stack.bound, stack.x, stack.y), torch.arange(len(stack.x))

    def plain(values):
        guide = partial(pyro.sample, "z", stack.unpack(values.expand(400, -1)))
        return [Trace_ELBO().loss(model, guide) / 400 for _ in range(40)]

    with torch.random.fork_rng(), pyro.validation_enabled(False):
        torch.manual_seed(0)
        local = [float(stack.loss(values.expand(10, -1), rows).mean()) for _ in range(300)]
        assert agree(local, plain(values))
        values[len(stack.units) : -sum(stack.logits)] -= 1
        assert not agree(local, plain(values))


def test_the_gradient_of_a_drawn_masks_rate_is_unbiased(rng):
    """Against the exact sum over the four masks of a softmax regression on two inputs."""
    problem = random_problem(rng, pc.Model([], bias=False), classes=2, inputs=2)
    options = mixture.Options(drop_inputs=True, rate_per_unit=True, sigma=1e-6).checked(problem)
    stack = mixture.MixtureStack(problem, options)
    values = torch.tensor([[2.0, -1, 0.5, 2, 0, 0.8, -0.6]], requires_grad=True)
    guide = stack.unpack(values)
    w, keep = (
        stack.network.parameters["w0"].sd * guide.loc.view(2, 2),
        guide.keep_logits[0].sigmoid(),
    )
    exact = sum(
        torch.where(mask > 0, keep, 1 - keep).prod()
        * (stack.y * ((stack.x * mask) @ w).log_softmax(-1)).sum()
        for mask in torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    )
    (expected,) = torch.autograd.grad(exact, values, retain_graph=True)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        x, y = stack.x.repeat(100, 1), stack.y.repeat(100, 1)
        estimates = (guide.log_likelihood(guide.loc, {}, x, y).sum() / 100 for _ in range(100))
        found = torch.cat([torch.autograd.grad(e, values, retain_graph=True)[0] for e in estimates])
    used = [0, 1, 2, 3, 5, 6]
    error, gap = (found.std(0) / 10)[used], (found.mean(0) - expected[0])[used]
    assert (gap.abs() < STANDARD_ERRORS * error).all()
    assert (STANDARD_ERRORS * error[-2:] < 0.1 * expected[0, -2:].abs()).all()


def test_a_learned_rate_keeps_what_matters(rng):
    x = rng.normal(size=(100, 2))
    data = pc.Dataset(x, 2 * x[:, 0] + rng.normal(size=100))
    fit = pc.fit(linear(2), data, "mixture", drop_inputs=True, rate_per_unit=True, sigma=1e-3)
    relevant, idle = fit.groups["rates"]["drop_rate0"].to_numpy()
    assert relevant < 0.01 < 0.1 < idle
    silent = (np.abs(fit.weights()["w0"][..., 1, 0]) < 0.005).mean()
    assert silent == pytest.approx(idle, abs=0.001)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": 0}, "for 0, use dropout"),
        ({"sigma": 1e-30}, "sigma must be from"),
        ({"rate_per_unit": True, "drop_rate": 0.1}, "leave drop_rate out"),
        ({"drop_rate": [0.1]}, "2 weight layers"),
    ],
)
def test_bad_options_are_refused(line, options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.fit(pc.Model([3]), line, "mixture", **options)
