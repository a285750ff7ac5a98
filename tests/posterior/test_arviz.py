"""ArviZ's own functions on `to_arviz`, in whichever version is installed."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import OTHER_LIKELIHOODS, linear, random_problem

import ppl_compare as pc
from ppl_compare.posterior.export import load_arviz
from ppl_compare.reference import diagnostics


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": rng.normal(size=60), "site": rng.choice(["a", "b"], 60)})
    return pc.load_data(frame.assign(gain=9 + 3 * frame["dose"] + rng.normal(size=60)), "gain")


@pytest.fixture(scope="module")
def hmc(data):
    return pc.fit(pc.Model([]), data, "hmc")


def test_the_stock_functions_run(hmc, data):
    arviz, fit = load_arviz(), hmc.to_arviz()
    if arviz.__version__.startswith("0."):
        arviz.plot_ppc(fit, num_pp_samples=5)
        arviz.plot_loo_pit(fit, "y")
        bfmi = arviz.bfmi(fit)
    else:
        arviz.plot_ppc_dist(fit, num_samples=5)
        arviz.plot_loo_pit(fit)
        bfmi = arviz.bfmi(fit)["energy"]
    arviz.plot_energy(fit)
    plt.close("all")
    assert (bfmi > 0.3).all()
    noisy = pc.fit(pc.Model([], likelihood={"noise_sd": 3}), data, "gp").to_arviz()
    assert arviz.compare({"noisy": noisy, "hmc": fit}).index[0] == "hmc"


def test_features_and_outputs_have_their_names(hmc):
    weights = hmc.to_arviz()["posterior"]["w0"]
    assert weights["units0"].values.tolist() == ["dose", "site=a", "site=b"]
    assert weights.sel(units0="dose", units1="gain").mean() > 0.8


def test_the_posterior_predictive_is_f_plus_noise(hmc, data):
    fit, f = hmc.to_arviz(), hmc.functions(data.x).to_numpy().reshape(-1, len(data))
    errors = fit["posterior_predictive"]["y"].to_numpy().reshape(f.shape) - f
    assert stats.kstest((errors / hmc.noise()[:, 0]).ravel(), "norm").pvalue > 0.01
    np.testing.assert_array_equal(fit["observed_data"]["y"], data.y[:, 0])


def test_the_energy_of_a_gaussian_posterior_has_the_variance_of_a_chi_square(line):
    """With d weights, position and momentum give ½χ² of 2d degrees of freedom."""
    fit = pc.fit(linear(2), line, "hmc")
    energy, d = fit.to_arviz()["sample_stats"]["energy"].to_numpy(), fit.bound.size
    squares = (energy - energy.mean()) ** 2
    error = squares.std() / np.sqrt(diagnostics.bulk_ess(squares[..., None]).item())
    assert abs(squares.mean() - d) < 4 * error < d / 2  # the potential alone would give d / 2


@pytest.mark.parametrize("name", [*OTHER_LIKELIHOODS, "classes"])
def test_every_likelihood_has_a_posterior_predictive(name, rng):
    problem = random_problem(rng, *OTHER_LIKELIHOODS.get(name, (pc.Model([3]), 1, 3)))
    posterior = pc.fit(problem.bound.spec, problem.data, "meanfield", max_steps=200, draws=2000)
    fit = posterior.to_arviz()
    drawn = fit["posterior_predictive"]["y"]
    assert drawn.dims[2:] == fit["observed_data"]["y"].dims
    assert np.isfinite(drawn).all()
    if name == "classes":
        chances = posterior.predict(problem.data.x).filter(like="p_").to_numpy()
        shares = np.eye(3)[drawn.to_numpy()].mean(axis=(0, 1))
        assert np.abs(shares - chances).max() < 4 * 0.5 / np.sqrt(2000)
        assert fit["observed_data"].attrs["classes"] == ["0", "1", "2"]
