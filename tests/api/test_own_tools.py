"""scikit-learn, ArviZ, notebooks, and a caller's own settings."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import STANDARD_ERRORS, exact_linear, linear

import ppl_compare as pc
from ppl_compare.estimators import BayesianClassifier, BayesianRegressor
from ppl_compare.posterior.export import load_arviz
from ppl_compare.reference import diagnostics

QUICK = {"options": {"drop_rate": 0.05, "max_steps": 60, "restarts": 1, "draws": 30}}


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([BayesianRegressor(**QUICK), BayesianClassifier(**QUICK)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_the_regressor_gives_the_exact_mean_and_sd(line):
    x, y = line.x, line.y[:, 0]
    mean, sd = BayesianRegressor(linear(2), "gp").fit(x, y).predict(x, return_std=True)
    w, precision = exact_linear(x, y)
    np.testing.assert_allclose(mean, x @ w)
    np.testing.assert_allclose(sd**2, 1 + (x @ np.linalg.inv(precision) * x).sum(axis=1))


def test_the_classifier_works_in_a_pipeline_and_in_cross_validation():
    iris = load_iris(as_frame=True)
    pipeline = make_pipeline(StandardScaler(), BayesianClassifier(method="gp"))
    assert cross_val_score(pipeline, iris.data, iris.target_names[iris.target], cv=3).mean() > 0.9


@pytest.mark.parametrize("kind", [BayesianRegressor, BayesianClassifier])
def test_targets_in_another_order_than_the_inputs_are_refused(kind, line):
    x, y = line.inputs, pd.Series(line.y[:, 0] > 0).astype(int)
    estimator = kind("linear", "gp").fit(x, y)
    assert estimator.score(x[::-1], y[::-1]) == pytest.approx(estimator.score(x, y))
    for use in (estimator.score, estimator.fit):
        with pytest.raises(pc.InputError, match=r"y\.loc\[x\.index\]"):
            use(x, y.sort_values())


@pytest.mark.parametrize("kind", [BayesianRegressor, BayesianClassifier])
@pytest.mark.parametrize("fitted_before", [False, True])
def test_after_a_failed_fit_an_estimator_is_not_fitted(kind, fitted_before, line):
    estimator, y = kind("linear", "gp"), (line.y[:, 0] > 0).astype(int)
    if fitted_before:
        estimator.fit(line.x, y)
    with pytest.raises(pc.InputError, match="Unknown method"):
        estimator.set_params(method="guess").fit(line.x, y + 5)
    with pytest.raises(NotFittedError):
        estimator.predict(line.x)


def test_the_classifier_says_that_it_takes_several_labels():
    assert get_tags(BayesianClassifier()).classifier_tags.multi_label


def test_arviz_gives_the_exact_leave_one_out_density(line, tmp_path):
    x, y, exact = line.x, line.y[:, 0], []
    for row in range(len(x)):
        w, precision = exact_linear(np.delete(x, row, 0), np.delete(y, row))
        exact.append(
            norm.logpdf(
                y[row], x[row] @ w, np.sqrt(1 + x[row] @ np.linalg.solve(precision, x[row]))
            )
        )
    pc.compare(linear(2), line, test_fraction=0, methods=["hmc"]).save(tmp_path)
    for opened in (
        pc.load(tmp_path).posteriors["hmc"].to_arviz(),
        pc.load_posterior(tmp_path / "hmc.nc").to_arviz(line),
    ):
        loo = load_arviz().loo(opened)
        draws = opened["log_likelihood"]["y"].sum("row").to_numpy()[..., None]
        error = 2 * draws.std() / np.sqrt(diagnostics.bulk_ess(draws)[0])
        found = loo.elpd_loo if hasattr(loo, "elpd_loo") else loo.elpd
        assert abs(found - sum(exact)) < STANDARD_ERRORS * error < abs(found - draws.mean())


def test_results_show_in_a_notebook(line):
    result = pc.compare(pc.Model([]), line, methods=["gp"])
    assert "<td>gp</td>" in result._repr_html_()
    assert "data:image/png" in result._repr_html_()
    assert "log_evidence" in result.posteriors["gp"]._repr_html_()


CALLER = """
import os, random, sys
import jax, matplotlib, numpy as np, threadpoolctl, torch
jax.config.update("jax_enable_x64", True)
jax.numpy.ones(3).sum().block_until_ready()
matplotlib.rcParams["font.size"] = 17
torch.set_num_threads(3)

def state():
    pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    return pools, repr((
        random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(),
        torch.get_num_threads(), sorted(dict.items(matplotlib.rcParams), key=lambda p: p[0]),
        jax.config.jax_enable_x64, np.geterr(),
    ))

import ppl_compare as pc
pools, before = state()
short = {"max_steps": 20}
options = {"dropout": short, "meanfield": short, "hmc": {"draws": 100}}
result = pc.compare(pc.Model([3]), pc.load_data("gap"), methods=[*options, "gp"], options=options)
result.save(sys.argv[1])
assert state()[1] == before and pools.items() <= state()[0].items()
"""


def test_a_callers_settings_are_left_alone_and_jax_may_come_first(tmp_path):
    done = subprocess.run([sys.executable, "-c", CALLER, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
