"""`compare_draws` on a regression that is no network of ours, and whose posterior is known."""

import json

import jax
import numpy as np
import numpyro
import pytest
import xarray as xr
from numpyro import distributions, infer
from numpyro.infer import autoguide

import ppl_compare as pc
from ppl_compare.posterior import export

RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 1)) + 0.3 * RNG.normal(size=(50, 3))
Y, POINTS = X @ [1.0, -0.5, 0.2] + RNG.normal(size=50), RNG.normal(size=(12, 3))
COVARIANCE = np.linalg.inv(X.T @ X + np.eye(3))


def exact(seed, *lead):
    return (
        np.random.default_rng(seed).multivariate_normal(COVARIANCE @ X.T @ Y, COVARIANCE, lead)
        @ POINTS.T
    )


def regression():
    w = numpyro.sample("w", distributions.Normal().expand([3]).to_event(1))
    numpyro.deterministic("f", POINTS @ w)
    numpyro.sample("y", distributions.Normal(X @ w, 1), obs=Y)


def variational(kind):
    guide, rate = kind(regression), lambda step: 0.05 * 0.998**step
    svi = infer.SVI(regression, guide, numpyro.optim.Adam(rate), infer.Trace_ELBO(32))
    params = svi.run(jax.random.key(1), 3000, progress_bar=False).params
    return infer.Predictive(regression, guide=guide, params=params, num_samples=4000)(
        jax.random.key(2)
    )


def as_arviz(f, diverging=0, **coords):
    posterior = export.dataset({"f": f}, lambda _, rank: ("place", "gene")[:rank])
    marks = np.arange(f.shape[0] * f.shape[1]).reshape(f.shape[:2]) < diverging
    stats = export.dataset({"diverging": marks}, lambda *_: ())
    return {"posterior": posterior.assign_coords(coords), "sample_stats": stats}


def verdicts(result):
    return {name: entry["verdict"] for name, entry in result.summary["methods"].items()}


def test_a_full_covariance_is_faithful_and_a_diagonal_one_is_not():
    mcmc = infer.MCMC(
        infer.NUTS(regression),
        num_warmup=500,
        num_samples=2000,
        num_chains=4,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0))
    others = {
        "exact": exact(0, 4000),
        "full": variational(autoguide.AutoMultivariateNormal),
        "diagonal": variational(autoguide.AutoNormal),
    }
    result = pc.compare_draws(mcmc.get_samples(True), others)
    assert result.summary["reference"]["certified"]
    assert "Divergences were not given" in result.summary["reference"]["status"]
    assert verdicts(result) == {"exact": "faithful", "full": "faithful", "diagonal": "unfaithful"}
    # Mean-field has the right mean, and the reciprocals of the precision's diagonal as variances.
    ratio = np.sqrt(
        POINTS**2 @ (1 / np.diag(X.T @ X + np.eye(3))) / np.diag(POINTS @ COVARIANCE @ POINTS.T)
    )
    distance = result.summary["methods"]["diagonal"]["distance"]["all"]
    assert distance == pytest.approx(np.abs(1 - ratio).mean(), abs=0.03)


@pytest.mark.parametrize("wrap", [export.container, xr.DataTree.from_dict])
def test_arviz_objects_bring_their_divergences_and_labels(wrap):
    places, theirs = [*"abcdefghijkl"], exact(1, 1, 4000)[..., ::-1]
    others = {"reversed": wrap(as_arviz(theirs, place=places[::-1])), "unlabelled": theirs}
    result = pc.compare_draws(wrap(as_arviz(exact(0, 4, 1000), place=places)), others)
    assert verdicts(result) == {"reversed": "faithful", "unlabelled": "unfaithful"}
    result = pc.compare_draws(wrap(as_arviz(exact(0, 4, 1000), 1, place=places)), others)
    assert set(verdicts(result).values()) == {"inconclusive"}
    assert "diverged" in result.summary["reference"]["status"]


def test_every_layout_of_one_chain_gives_one_answer():
    f = exact(1, 2000)
    others = {"a": f, "b": f[None], "c": f[:, None], "d": f[..., None], "e": f[None, ..., None]}
    first, *rest = pc.compare_draws(exact(0, 4, 1000), others).summary["methods"].values()
    assert rest == [first] * 4


def test_the_worst_output_is_named_and_stuck_chains_are_not_judged():
    reference, theirs = (
        exact(0, 4, 1000).reshape(4, -1, 6, 2),
        exact(1, 2, 2000).reshape(2, -1, 6, 2),
    )
    others = {"off": theirs + np.array([0, 1]), "apart": theirs + np.arange(2).reshape(2, 1, 1, 1)}
    result = pc.compare_draws(export.container(as_arviz(reference, gene=["p", "q"])), others)
    assert verdicts(result) == {"off": "unfaithful", "apart": "inconclusive"}
    assert "f[q]" in result.summary["methods"]["off"]["reason"]


def test_a_reference_that_never_moves_is_not_certified(tmp_path):
    result = pc.compare_draws(np.ones((4, 500, 3)), {"same": np.ones((500, 3))})
    assert verdicts(result) == {"same": "inconclusive"}
    assert "never changes" in result.save(tmp_path).read_text()


@pytest.mark.parametrize(
    ("reference", "others", "message"),
    [
        (exact(0, 900), {}, "group_by_chain"),
        ({"w": exact(0, 4, 99)}, {}, "no variable 'f', only w"),
        (exact(0, 4, 99), exact(1, 99), "by name"),
        (exact(0, 4, 99), {"svi": exact(1, 99).T}, r"\(chain, draw, 12\)"),
        (exact(0, 4, 99), {"svi": np.nan * exact(1, 99)}, "not finite"),
        (np.zeros((4, 99, 2001)), {}, "limit"),
    ],
)
def test_bad_draws_are_refused(reference, others, message):
    with pytest.raises(pc.InputError, match=message):
        pc.compare_draws(reference, others)


def test_saving_keeps_names_as_text_and_replaces_only_its_own(tmp_path):
    result = pc.compare_draws(exact(0, 4, 1000), {"_<b>$x^$": exact(1, 2000)})
    page = result.save(tmp_path / "a").read_text()
    assert "_&lt;b&gt;$x^$" in page
    assert page.count("<img") == len(result.plot()) == 4
    assert json.loads((tmp_path / "a/summary.json").read_text()) == result.summary
    other = pc.compare_draws(exact(2, 4, 1000), {})
    with pytest.raises(pc.InputError, match="other draws"):
        other.save(tmp_path / "a")
    other.save(tmp_path / "a", overwrite=True)
    assert not (tmp_path / "a/figures/spread.png").exists()
    with pytest.raises(pc.InputError, match="compare_draws"):
        pc.load(tmp_path / "a")
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(pc.InputError, match="not written by"):
        result.save(tmp_path, overwrite=True)
    assert (tmp_path / "report.html").read_text() == "mine"
