"""A finite network as a stack of Gaussian processes of finite rank."""

import numpy as np
import pytest
from derivation import deep_process_draws, last_layer, random_features
from internals import NUMPY, layers_of
from scipy.stats import ks_2samp, multivariate_normal
from support import STANDARD_ERRORS

import ppl_compare as pc
from ppl_compare.model.networks.kernel import Kernel
from ppl_compare.model.spectrum import Spectrum

X = np.array([[0.3, -1.0], [1.2, 0.4], [-0.8, 0.9], [0.0, 0.0]])


def network(hidden, **settings):
    return layers_of(pc.Model(hidden, **settings), inputs=2, outputs=1)


def from_the_prior(net, count, rng):
    return net.weights(NUMPY, rng.standard_normal((count, net.size), dtype=np.float32))


def test_the_error_of_random_features_falls_as_the_root_of_their_number(rng):
    def squared_errors(units):
        net = network([units])
        phi = random_features(net, from_the_prior(net, 1_000, rng), X)
        return ((phi @ phi.mT - Kernel.of(net).covariance(X, X)) ** 2).mean(axis=(1, 2))

    few, many = squared_errors(16), squared_errors(1_024)
    error = np.hypot(*(each.std() / each.mean() / np.sqrt(len(each)) for each in (few, many)))
    power = np.log(many.mean() / few.mean()) / (2 * np.log(64))
    assert abs(power + 0.5) < STANDARD_ERRORS * error / (2 * np.log(64)) < 0.06


@pytest.mark.parametrize("units", [5, 60])
def test_weight_space_and_function_space_agree(units, wave, rng):
    net, y = network([7, units]), wave.y[:, 0]
    u = rng.normal(size=net.size)
    weights = net.weights(NUMPY, u)
    phi, new = (random_features(net, weights, x) for x in (wave.x, X))
    np.testing.assert_allclose(new @ u[-units - 1 :], net.apply(NUMPY, weights, X)[:, 0])
    mean, covariance, log_evidence = last_layer(phi, y, 0.3)
    marginal = phi @ phi.T + 0.09 * np.eye(len(y))
    assert log_evidence == pytest.approx(multivariate_normal(cov=marginal).logpdf(y))
    assert Spectrum.of(phi @ phi.T).log_evidence(wave.y, np.array([0.3])) == pytest.approx(
        log_evidence
    )
    gain = new @ phi.T @ np.linalg.inv(marginal)
    np.testing.assert_allclose(new @ mean, gain @ y)
    np.testing.assert_allclose(new @ covariance @ new.T, (new - gain @ phi) @ new.T, atol=1e-10)


def test_a_stack_of_finite_processes_has_the_networks_prior(rng):
    net = network([2, 3], prior={"bias_sd": 0.3})
    real = net.apply(NUMPY, from_the_prior(net, 20_000, rng), X)[..., 0]
    stack = deep_process_draws(net, X, 20_000, rng)[..., 0]
    infinite = rng.multivariate_normal(np.zeros(4), Kernel.of(net).covariance(X, X), 20_000)
    for other, same in ((stack, True), (infinite, False)):
        a, b = (
            np.column_stack([f[:, 0], f[:, 1] - f[:, 2], f[:, 0] * f[:, 3]]).round(4)
            for f in (real, other)
        )
        assert (ks_2samp(a, b).pvalue > 1e-5).all() == same
