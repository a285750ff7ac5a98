"""From the network to the Gaussian process, link by link, and the method `gp`."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from scipy.stats import halfnorm, norm
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor, kernels
from support import STANDARD_ERRORS, matches, mcse

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.methods.gp import Laplace, Regression
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.likelihoods.base import Units
from ppl_compare.model.likelihoods.gaussian import Gaussian
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.kernel import EXPECTATIONS, Kernel
from ppl_compare.model.spec import ACTIVATIONS

X = np.array([[0.3, -1.0], [1.2, 0.4], [-0.8, 0.9], [0.0, 0.0]])
RAW = {"standardize": False}


def network(hidden, **settings):
    return BoundModel.of(pc.Model(hidden, **settings), Gaussian, 2, Units((0.0,), (1.0,))).network


def from_the_prior(net, count, rng):
    return net.weights(NUMPY, rng.standard_normal((count, net.size), dtype=np.float32))


class Borrowed(kernels.Kernel):
    """One of ours, for scikit-learn."""

    def __init__(self, kernel, times=1.0):
        self.kernel, self.times = kernel, times

    def __call__(self, x, other=None, eval_gradient=False):
        return self.times * self.kernel.covariance(x, x if other is None else other)

    def diag(self, x):
        return self.times * self.kernel.variance(x)

    def is_stationary(self):
        return False


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("s", "t", "rho"), [(0.3, 1, 0.5), (2, 1.5, -0.8), (30, 8, 0.9)])
def test_each_expectation_is_its_integral(activation, s, t, rho):
    unit, z = getattr(NUMPY, activation), np.linspace(-8, 8, 16_001)
    mass = norm.pdf(z) * (z[1] - z[0])

    def given(first):
        other = unit(t * (rho * first + np.sqrt(1 - rho**2) * z)) @ mass
        return np.exp(-0.5 * first**2) * unit(s * first) * other / np.sqrt(2 * np.pi)

    expected = quad(given, -8, 8, points=[0], epsabs=1e-7)[0]
    found = EXPECTATIONS[activation](np, *np.array([[rho * s * t], [s**2], [t**2]]))
    assert found == pytest.approx(expected, abs=1e-5, rel=1e-6)


@pytest.mark.parametrize(
    "net",
    [
        *(network([30], activation=name) for name in ACTIVATIONS),
        network([]),
        network([30], bias=False, prior={"weight_sd": [0.5, 3]}),
        network([100, 100], prior={"bias_sd": 0.4}),
        network([60, 60, 60], activation="tanh", prior={"weight_sd": [1, 2, 1.5, 1]}),
    ],
)
def test_the_kernel_is_the_covariance_of_wide_networks(net, rng):
    f = net.apply(NUMPY, from_the_prior(net, 4_000, rng), X[:3])
    products, kernel = f * f.mT, Kernel.of(net)
    error = STANDARD_ERRORS * products.std(axis=0) / np.sqrt(len(f))
    wrong = replace(kernel, weight_sds=tuple(1.25 * sd for sd in kernel.weight_sds))
    for each, right in ((kernel, True), (wrong, False)):
        gaps = np.abs(products.mean(axis=0) - each.covariance(X[:3], X[:3]))
        assert (gaps < error).all() == right
    np.testing.assert_allclose(kernel.variance(X), kernel.covariance(X, X).diagonal())


@pytest.mark.parametrize("kernel", ["network", "squared-exponential"])
def test_the_posterior_is_scikit_learns(kernel, wave):
    model = pc.Model([9], prior={"weight_sd": [2, 1.5]}, likelihood={"noise_sd": 0.3}, **RAW)
    posterior = pc.fit(model, wave, "gp", kernel=kernel)
    theirs = 1.5**2 * kernels.RBF(np.sqrt(2) / 2) + 1.0
    if kernel == "network":
        theirs = Borrowed(Kernel.of(posterior.network))
    peer = GaussianProcessRegressor(theirs, alpha=0.09, optimizer=None).fit(wave.x, wave.y[:, 0])
    (mean, covariance), table = peer.predict(X, return_cov=True), posterior.predict(X)
    np.testing.assert_allclose(table["mean"], mean)
    np.testing.assert_allclose(table["function_sd"] ** 2, covariance.diagonal())
    evidence = posterior.record.settings["log_evidence"]
    assert evidence == pytest.approx(peer.log_marginal_likelihood_value_)
    contrasts = np.vstack([np.eye(4), np.eye(4)[1:] - np.eye(4)[0]])
    f = posterior.functions(X).to_numpy()[..., 0] @ contrasts.T
    sd = np.sqrt((contrasts @ covariance @ contrasts.T).diagonal())
    assert matches(f, contrasts @ mean, sd)
    assert not matches(f, contrasts @ mean, 1.1 * sd)


@pytest.mark.parametrize("weight_sd", [1.0, "learned"])
def test_a_learned_noise_and_scales_are_integrated_out(weight_sd, wave):
    """Against a plain grid over all of them."""
    posterior = pc.fit(pc.Model(prior={"weight_sd": weight_sd}, **RAW), wave, "gp")
    steps = np.linspace(-4, 4, 25) if weight_sd == "learned" else np.zeros(1)
    noise, y, rows = np.geomspace(0.05, 2, 40), wave.y[:, 0], []
    for logs in ((a, b) for a in steps for b in steps):
        kernel = Kernel("relu", tuple(np.exp(logs)), 1.0)
        marginal = kernel.covariance(wave.x, wave.x) + noise[:, None, None] ** 2 * np.eye(len(y))
        inverse, cross = np.linalg.inv(marginal), kernel.covariance(3 * X, wave.x)
        joint = -0.5 * (inverse @ y @ y + np.linalg.slogdet(marginal)[1] + np.dot(logs, logs))
        mean, left = cross @ inverse @ y, kernel.variance(3 * X) - (cross @ inverse * cross).sum(-1)
        joint += halfnorm.logpdf(noise) + np.log(noise)
        rows.append(np.column_stack([joint, mean, noise, mean**2 + left, noise**2]))
    joint, first, second = np.split(np.concatenate(rows), [1, 6], axis=1)
    chance = np.exp(joint - logsumexp(joint))[:, 0]
    mean, sd = chance @ first, np.sqrt(chance @ second - (chance @ first) ** 2)
    f = posterior.functions(3 * X).to_numpy()[..., 0]
    draws = np.concatenate([f, posterior.draws["noise_sd"]], axis=-1)
    assert posterior.converged
    assert matches(draws, mean, sd)
    assert not matches(draws, mean + 0.15 * sd, sd)
    np.testing.assert_allclose(posterior.predict(3 * X)["function_sd"], sd[:4], rtol=0.05)


@pytest.mark.parametrize("noise", [0.01, "learned"])
def test_rows_far_beyond_every_draw_have_the_closed_forms_score(noise, rng):
    x, far = np.linspace(-1, 1, 40)[:, None], np.linspace(2, 4, 20)[:, None]
    y = np.sin(3 * x) + 0.01 * rng.normal(size=(40, 1))
    y, wanted = np.hstack([y, 3 * y]), np.sin(3 * far) * [1, 3]
    model = pc.Model(likelihood={"noise_sd": noise}, **RAW)
    result = pc.compare(model, pc.Dataset(x, y), test=pc.Dataset(far, wanted), methods=["gp"])
    fit = result.posteriors["gp"]
    kernel = Kernel.of(fit.network)
    cross = kernel.covariance(far, x)

    def given(sd, output):
        gain = cross @ np.linalg.inv(kernel.covariance(x, x) + sd**2 * np.eye(40))
        variance = kernel.variance(far) - (gain * cross).sum(axis=1) + sd**2
        return norm.logpdf(wanted[:, output], gain @ y[:, output], np.sqrt(variance))

    each = [given(first, 0) + given(second, 1) for first, second in fit.noise()[:, 0]]
    expected = (logsumexp(each, axis=0) - np.log(len(each))).mean()
    assert result.summary["methods"]["gp"]["log_likelihood"] == pytest.approx(expected, rel=1e-5)
    by_draws = np.concatenate(
        fit.map_predictive(far, lambda f, rows: f.log_scores(wanted[rows])["joint"])
    )
    assert by_draws.mean() < 10 * expected < 0


@pytest.mark.parametrize("seed", range(3))
def test_scales_are_found_far_out_in_the_priors_tail(seed):
    """Near the prior's centre, a fast wave passes for noise."""
    x = np.linspace(-1.7, 1.7, 120)
    y = np.sin(40 * x) + np.random.default_rng(0).normal(0, 0.1, len(x))
    model, data = pc.Model([1], prior={"weight_sd": "learned"}), pc.Dataset(x, y)
    posterior = pc.fit(model, data, "gp", seed=seed, kernel="squared-exponential", draws=200)
    assert posterior.converged
    assert np.median(posterior.noise()) == pytest.approx(0.1, rel=0.3)


def test_the_draw_with_the_least_noise_is_the_target_however_that_noise_rounds(wave, rng):
    problem = Problem.pose(pc.Model(), wave)
    regression = Regression(problem, np.eye(problem.rows))
    regression.joints = [np.zeros(2)]
    for least in rng.uniform(0.01, 1, 5_000):
        regression.noises = [np.array([least, 2])]
        found = regression.draws(2, rng)
        latent = found["latent"][found["noise_sd"].argmin()]
        assert np.abs(latent - regression.y).max() < 1e-12


def test_two_classes_have_scikit_learns_laplace_approximation(wave):
    labels = wave.y[:, 0] > 0
    posterior = pc.fit(pc.Model(**RAW), pc.Dataset(wave.x, labels), "gp")
    # The difference of two logits has twice the covariance.
    peer = GaussianProcessClassifier(Borrowed(Kernel.of(posterior.network), 2), optimizer=None)
    peer = peer.fit(wave.x, labels).base_estimator_
    evidence = posterior.record.settings["log_evidence"]
    assert evidence == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-3)
    cross = peer.kernel_(wave.x, X)
    explained = np.linalg.solve(peer.L_, peer.W_sr_[:, None] * cross)
    mean = cross.T @ (labels - expit(peer.f_cached))
    sd = np.sqrt(peer.kernel_.diag(X) - (explained**2).sum(axis=0))
    difference = np.diff(posterior.functions(X))[..., 0]
    assert matches(difference, mean, sd)
    assert not matches(difference, mean, 1.1 * sd)


def test_three_classes_have_the_mode_and_curvature_of_the_logits(rng):
    problem = Problem.pose(pc.Model(**RAW), pc.Dataset(X, list("abca")))
    covariance = Kernel.of(problem.network).covariance(X, X)
    prior = np.kron(np.linalg.inv(covariance), np.eye(3))

    def energy(f):
        fit = problem.likelihood.log_prob(NUMPY, f.reshape(4, 3), problem.y, {})
        return 0.5 * f @ prior @ f - fit.sum()

    mode, step = minimize(energy, np.zeros(12)).x, 1e-3 * np.eye(12)
    hessian = [
        [energy(mode + a + b) - energy(mode + a - b) - energy(mode - a + b) + energy(mode - a - b)]
        for a in step
        for b in step
    ]
    sd = np.sqrt(np.linalg.inv(np.reshape(hessian, (12, 12)) / 4e-6).diagonal())
    assert matches(
        Laplace(problem, covariance).draws(4_000, rng)["latent"].reshape(1, -1, 12), mode, sd
    )


def test_a_wide_network_has_the_process_for_its_posterior(wave):
    settings = {"activation": "tanh", "likelihood": {"noise_sd": 0.5}}
    process = pc.fit(pc.Model(**settings), wave, "gp").predict(2 * X)
    mean, sd = process["mean"].to_numpy(), process["function_sd"].to_numpy()
    for width, same in ((400, True), (1, False)):
        f = pc.fit(pc.Model([width], **settings), wave, "hmc").functions(2 * X).to_numpy()[..., 0]
        assert (np.abs(f.mean((0, 1)) - mean) < STANDARD_ERRORS * mcse(f, "mean")).all() == same
        assert matches(f, mean, sd) == same


def test_several_outputs_have_a_noise_each_and_the_users_units(wave, rng):
    y = np.column_stack([wave.y, 1_000 * (wave.y[:, 0] + rng.normal(size=25)) + 5])
    both = pc.fit(pc.Model(), pc.Dataset(wave.x, y), "gp").functions(X).to_numpy()
    for output in range(2):
        alone = pc.fit(pc.Model(), pc.Dataset(wave.x, y[:, output]), "gp", draws=40_000).predict(X)
        assert matches(both[..., output], *alone[["mean", "function_sd"]].to_numpy().T)


def test_a_draw_is_one_function_and_rows_are_predicted_apart(wave):
    posterior = pc.fit(pc.Model(), wave, "gp")
    f = posterior.functions(X[[0, 1, 0]]).to_numpy()
    np.testing.assert_array_equal(f[:, :, 0], f[:, :, 2])
    np.testing.assert_allclose(posterior.predict(X[2:]), posterior.predict(X)[2:], rtol=1e-6)
    with pytest.raises(pc.InputError, match="gp has no weights"):
        posterior.weights()


@pytest.mark.parametrize("classes", [False, True])
def test_a_prior_too_wide_for_the_arithmetic_is_refused(classes, rng):
    x = rng.uniform(1e5, 5e5, 100)
    y = x > 3e5 if classes else 1e-5 * x + 0.1 * rng.normal(size=100)
    with pytest.raises(pc.InputError, match="standardize = true"):
        pc.fit(pc.Model([], **RAW), pc.Dataset(x, y), "gp")


def test_noiseless_repeated_rows_give_finite_answers():
    x = np.repeat(np.arange(5.0), 2)
    for noise in ("learned", 1e-12):
        model = pc.Model([], likelihood={"noise_sd": noise})
        table = pc.fit(model, pc.Dataset(x, 2 * x), "gp").predict([7.0])
        assert table["mean"][0] == pytest.approx(14, abs=0.01)


@pytest.mark.parametrize(
    ("rows", "weight_sd", "classes", "most"),
    [(5_001, 1, 0, "5,000"), (1_501, "learned", 0, "1,500"), (2_501, 1, 3, "2,500")],
)
def test_too_many_rows_are_refused(rows, weight_sd, classes, most, rng):
    data = pc.Dataset(
        rng.normal(size=rows), np.arange(rows) % classes if classes else rng.normal(size=rows)
    )
    with pytest.raises(pc.InputError, match=f"at most {most} training rows"):
        pc.compare(pc.Model(prior={"weight_sd": weight_sd}), data, test=data, methods=["hmc", "gp"])


def test_it_is_judged_stored_and_drawn_like_the_rest(line, tmp_path):
    """With no hidden layer it is the very posterior that HMC samples."""
    result = pc.compare(pc.Model([], prior={"weight_sd": "learned"}), line, methods=["gp", "hmc"])
    entry = result.summary["methods"]["gp"]
    assert (entry["verdict"], entry["predictive_verdict"]) == ("faithful", "faithful")
    assert "Gaussian process" in result.save(tmp_path).read_text(encoding="utf-8")
    stored = pc.load(tmp_path).posteriors["gp"]
    np.testing.assert_array_equal(stored.predict(line.x), result.posteriors["gp"].predict(line.x))
