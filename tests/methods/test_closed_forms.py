"""Each method against the answer that mathematics gives for it."""

import numpy as np
import pytest
from scipy import special, stats
from support import exact_linear, linear, matches

import ppl_compare as pc
from ppl_compare.methods.kernels import surrogate
from ppl_compare.methods.sampling import density, sampler, transition
from ppl_compare.model.namespace import NUMPY

NOISE, RATE = 0.5, 0.2


@pytest.fixture(scope="module")
def correlated():
    rng = np.random.default_rng(0)
    x = rng.multivariate_normal(np.zeros(3), 0.85 + 0.15 * np.eye(3), size=50)
    y = x @ [1.5, -1.0, 0.5] + NOISE * rng.normal(size=50)
    mean, precision = exact_linear(x, y, NOISE)
    return pc.Dataset(x, y), mean, precision


def test_hmc_gives_the_exact_posterior(correlated):
    data, mean, precision = correlated
    posterior = pc.fit(linear(3, NOISE), data, "hmc")
    assert posterior.converged
    # Sums and differences of weights are tested too, so the correlations must be right.
    x = np.vstack([np.eye(3), [[1, 1, 1], [1, -1, 0], [0, 1, 1]]])
    f, sd = posterior.functions(x)[..., 0], np.sqrt(np.diag(x @ np.linalg.solve(precision, x.T)))
    assert matches(f, x @ mean, sd)
    assert not matches(f, x @ mean + 0.2 * sd, sd)
    assert not matches(f, x @ mean, np.sqrt(x**2 @ (1 / np.diag(precision))))


@pytest.mark.parametrize("batch_size", [50, 10])
def test_meanfield_gives_the_exact_mean_and_the_conditional_variances(correlated, batch_size):
    data, mean, precision = correlated
    w = pc.fit(linear(3, NOISE), data, "meanfield", batch_size=batch_size).weights()["w0"][..., 0]
    assert matches(w, mean, np.diag(precision) ** -0.5)
    assert not matches(w, mean, np.sqrt(np.diag(np.linalg.inv(precision))))


def test_meanfield_is_exact_with_many_rows_too(rng):
    # A posterior this narrow is missed by any fit that leaves mini-batch noise in its mean.
    x = rng.normal(size=(20_000, 3))
    y = x @ [1.5, -1.0, 0.5] + NOISE * rng.normal(size=len(x))
    mean, precision = exact_linear(x, y, NOISE)
    posterior = pc.fit(linear(3, NOISE), pc.Dataset(x, y), "meanfield", batch_size=1_000)
    error = (posterior.weights()["w0"].mean(("chain", "draw"))[:, 0] - mean) * np.diag(
        precision
    ) ** 0.5
    assert posterior.converged
    assert np.abs(error).mean() < 0.15


def test_dropout_minimises_its_expected_objective(correlated):
    data, mean, _ = correlated
    gram, keep = data.x.T @ data.x / NOISE**2, 1 - RATE
    # E‖y − X(M∘z)‖²/2σ² + p‖M‖²/2 is least where (p G + (1 − p) diag G + I) M = Xᵀy/σ².
    system = keep * gram + RATE * np.diag(np.diag(gram)) + np.eye(3)
    best = np.linalg.solve(system, data.x.T @ data.y[:, 0] / NOISE**2)
    posterior = pc.fit(linear(3, NOISE), data, "dropout", drop_rate=RATE, drop_inputs=True)
    w = posterior.weights()["w0"].to_numpy()[0, :, :, 0]
    found = w.sum(axis=0) / (w != 0).sum(axis=0)
    assert (w == 0).mean(axis=0) == pytest.approx([RATE] * 3)
    assert found == pytest.approx(best, abs=0.02)
    assert np.abs(found - mean).max() > 0.3
    assert np.abs(np.corrcoef(w.T)[np.triu_indices(3, 1)]).max() < 4.5 / np.sqrt(len(w))


def test_dropouts_learned_noise_counts_the_masks_own_error(correlated):
    data, _, _ = correlated
    posterior = pc.fit(linear(3, "learned"), data, "dropout", drop_rate=RATE, drop_inputs=True)
    squares = ((posterior.functions(data.x) - data.y) ** 2).sum("point").mean().item()
    # The mode of the log noise under a half-normal prior: σ⁴ + (N − 1) σ² = E Σ residual².
    expected = np.sqrt(np.roots([1, len(data) - 1, -squares]).max())
    assert np.unique(posterior.weights()["noise_sd"]).item() == pytest.approx(expected, rel=0.03)


def moments(log_density, *values):
    weight = special.softmax(log_density)
    mean = np.array([(weight * value).sum() for value in values])
    return mean, np.sqrt(
        [(weight * (value - m) ** 2).sum() for value, m in zip(values, mean, strict=True)]
    )


def test_hmc_learns_noise_and_scale_as_quadrature_does(rng):
    x = rng.normal(size=(15, 1))
    y = 0.8 * x[:, 0] + 0.6 * rng.normal(size=15)
    w, log_scale, noise = np.meshgrid(
        np.linspace(-1.5, 3, 200), np.linspace(-5, 5, 120), np.linspace(0.1, 2.5, 120)
    )
    squares = y @ y - 2 * w * (x[:, 0] @ y) + w**2 * (x**2).sum()
    log_density = stats.norm.logpdf(w, scale=np.exp(log_scale)) - log_scale**2 / 2 - noise**2 / 2
    log_density += -15 * np.log(noise) - squares / (2 * noise**2)
    model = linear(1, "learned", prior={"weight_sd": "learned"})
    draws = pc.fit(model, pc.Dataset(x, y), "hmc").weights()
    found = np.stack(
        [draws["w0"][..., 0, 0], np.log(draws["weight_sd0"]), draws["noise_sd"][..., 0]], -1
    )
    assert matches(found, *moments(log_density, w, log_scale, noise))
    assert not matches(found, *moments(log_density - np.log(noise) * 2, w, log_scale, noise))


def test_hmc_softmax_regression_as_quadrature_does(rng):
    x = rng.normal(size=(30, 1))
    y = rng.random(30) < special.expit(2 * x[:, 0])
    # The difference of two N(0, 1) weights is N(0, 2).
    slope = np.linspace(-4, 9, 2_000)
    fit = special.log_expit(np.outer(slope, np.where(y, 1, -1) * x[:, 0])).sum(axis=1)
    f = pc.fit(linear(1, "learned"), pc.Dataset(x, y), "hmc").functions([[1.0]])
    found = f.sel(output="True") - f.sel(output="False")
    assert matches(found, *moments(fit - slope**2 / 4, slope))
    assert not matches(found, *moments(fit - slope**2 / 2, slope))


def test_each_output_has_its_own_posterior_and_noise(rng):
    x = rng.normal(size=(200, 2))
    y = x @ [[1.0, 300.0], [-1.0, 0.0]] + [0.1, 200.0] * rng.normal(size=(200, 2))
    design = np.column_stack([x, np.ones(200)])
    at = np.array([2.0, -1.0, 1.0])
    fitted, squares, *_ = np.linalg.lstsq(design, y)
    noise = np.sqrt(squares / 197)
    sd = noise * np.sqrt(at @ np.linalg.solve(design.T @ design, at))
    model = pc.Model([], prior={"weight_sd": 100, "bias_sd": 100})
    posterior = pc.fit(model, pc.Dataset(x, y), "hmc")
    assert matches(posterior.functions([at[:2]])[:, :, 0], at @ fitted, sd)
    assert not matches(posterior.functions([at[:2]])[:, :, 0], at @ fitted, sd[::-1])
    table = posterior.predict([at[:2]])
    assert table[["predictive_sd_y0", "predictive_sd_y1"]].iloc[0].tolist() == pytest.approx(
        np.hypot(noise, sd), rel=0.03
    )


class TestRoundedCorners:
    """A ReLU network of two weights, sampled on a surrogate that is made crude on purpose."""

    x = np.array([-1.0, -0.5, 0.4, 1.0])
    y = np.array([0.1, 0.5, 0.2, 0.7])

    def agrees_with_quadrature(self, monkeypatch, corner_steps):
        monkeypatch.setattr(density, "CORNER_STEPS", corner_steps)
        monkeypatch.setattr(sampler, "ACCEPTANCE", 0.3)
        model = pc.Model(
            [1], bias=False, standardize=False, prior={"weight_sd": 1}, likelihood={"noise_sd": 0.5}
        )
        posterior = pc.fit(model, pc.Dataset(self.x, self.y), "hmc", draws=2_000)
        w, v = np.meshgrid(*[np.linspace(-6, 6, 1_200)] * 2)
        f = v[..., None] * np.maximum(w[..., None] * self.x, 0)
        log_density = -(w**2 + v**2) / 2 - ((f - self.y) ** 2).sum(-1) / (2 * 0.5**2)
        found = posterior.functions([-1.0, 1.0])[..., 0]
        return matches(found, *moments(log_density, f[..., 0], f[..., 3]))

    def test_the_draws_are_still_exact(self, monkeypatch):
        assert self.agrees_with_quadrature(monkeypatch, 15)

    def test_without_the_models_own_energy_they_are_not(self, monkeypatch):
        exact = transition.exact_point

        def blunt(bound, target, beta, _=None):
            return surrogate.plain(bound, target, beta, 5.0)

        def no_correction(bound, target, beta, z):
            return exact(bound, target, beta, z)._replace(energy=blunt(bound, target, beta)(z))

        monkeypatch.setattr(transition, "exact_point", no_correction)
        compiled = transition.compiled.__wrapped__
        monkeypatch.setattr(transition, "compiled", lambda bound, _: compiled(bound, blunt))
        assert not self.agrees_with_quadrature(monkeypatch, 15)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_hmc_on_a_wide_layer_as_importance_sampling_does(activation, rng):
    """The path that real runs take: a damped trend, a levelled bias, and the compiled kernel."""
    x = rng.normal(size=(8, 2)) @ [[1.0, 0.6], [0.0, 0.8]]
    y, at = x[:, 0] + 0.5 * rng.normal(size=8), [[1.5, -1.0], [-2.0, -2.0]]
    model = pc.Model([16], activation=activation, standardize=False, likelihood={"noise_sd": 1})
    posterior = pc.fit(model, pc.Dataset(x, y), "hmc", draws=1_000)
    network = posterior.network
    prior = network.weights(NUMPY, rng.standard_normal((600_000, network.size), np.float32))
    f = network.apply(NUMPY, prior, np.vstack([x, at]).astype(np.float32))[..., 0].astype(float)
    fit = -0.5 * ((f[:, :8] - y) ** 2).sum(axis=1)
    assert 1 / (special.softmax(fit) ** 2).sum() > 25_000  # its own error is small beside HMC's

    def quantities(f, weights):
        return [f[..., -2], f[..., -1], (weights["w0"] ** 2).sum((-1, -2))]

    found = np.stack(quantities(posterior.functions(at).to_numpy()[..., 0], posterior.draws), -1)
    assert matches(found, *moments(fit, *quantities(f, prior)))
    assert not matches(found, *moments(0.6 * fit, *quantities(f, prior)))
