"""Draws from another library are read as they were meant, or refused."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats

import ppl_compare as pc

DRAWS = 500


def result_of(y, likelihood=None):
    """Of dropout alone, which is quick; the draws are read in the same way beside HMC."""
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 2)), columns=["a", "b"])
    options = {"dropout": {"drop_rate": 0.05, "draws": DRAWS, "restarts": 1}}
    model, data = (
        pc.Model([8], likelihood=likelihood),
        pc.Dataset(x, y(x, np.random.default_rng(1))),
    )
    result = pc.compare(model, data, methods=["dropout"], options=options, test_fraction=0.2)
    return result, result.posteriors["dropout"].functions(result.points).squeeze("chain")


@pytest.fixture(scope="module")
def two_targets():
    return result_of(
        lambda x, rng: (
            pd.DataFrame({"mass": 900 + 50 * x["a"], "size": x["b"]})
            + rng.normal(size=(len(x), 2)) * [10, 0.2]
        )
    )


@pytest.fixture(scope="module")
def classes():
    return result_of(lambda x, _: np.where(x["a"] > 0.4, "owl", np.where(x["b"] > 0, "elk", "cat")))


def read(result, draws, **options):
    return result.judge(draws, **options).posteriors["yours"]


@pytest.mark.parametrize("problem", ["two_targets", "classes"])
def test_labelled_draws_may_come_in_any_order(problem, request, rng):
    result, f = request.getfixturevalue(problem)
    f = f[:20]
    shuffled = f.isel(point=rng.permutation(f.sizes["point"]), output=slice(None, None, -1))
    forms = [shuffled.transpose(*dims) for dims in itertools.permutations(f.dims)][::2]
    forms.append(shuffled.T.rename(draw="samples", point="row", output="class"))
    forms.append(shuffled.T.rename(point="f_dim_0", output="f_dim_1"))
    for given in forms:
        np.testing.assert_array_equal(read(result, given).functions(result.points)[0], f)


@pytest.mark.parametrize("problem", ["two_targets", "classes"])
def test_plain_draws_with_their_outputs_in_another_order_are_refused(problem, request):
    result, f = request.getfixturevalue(problem)
    order = ", ".join(np.roll(f["output"], 1))
    with pytest.raises(pc.InputError, match=f"seem to be in the order {order}, .*DataArray"):
        read(result, np.roll(f.to_numpy(), 1, axis=-1))
    with pytest.raises(pc.InputError, match="give one each of"):
        read(result, f.assign_coords(output=[*f["output"].values[:-1], "other"]))


def test_a_shape_that_could_be_read_in_two_ways_is_refused(two_targets):
    result, f = two_targets
    square = f.isel(draw=np.arange(f.sizes["point"]) % DRAWS).drop_vars("draw")
    swapped = f.to_numpy().reshape(125, 4, -1, 2)  # draws, and then chains
    for doubtful in (square, f[:2], swapped):
        with pytest.raises(pc.InputError, match=r"which axis .* xarray\.DataArray"):
            read(result, np.asarray(doubtful))
    assert read(result, square).shape == (1, f.sizes["point"])


def test_a_noise_is_matched_to_its_draws_points_and_outputs(two_targets, rng):
    result, f = two_targets
    at = result.posteriors["dropout"].functions(result.test.x).to_numpy()[0]
    test = pd.MultiIndex.from_frame(result.points).get_indexer([*map(tuple, result.test.x)])
    for dims in (["output"], ["draw", "output"], ["point", "output"], [*f.dims]):
        noise = xr.DataArray(rng.uniform(1, 2, [f.sizes[d] for d in dims]) * [10, 0.2], dims=dims)
        sd = noise.broadcast_like(f).transpose(*f.dims).to_numpy()[:, test]
        each = stats.norm.logpdf(result.test.y, at, sd).sum(axis=-1)
        expected = special.logsumexp(each, axis=0).mean() - np.log(DRAWS)
        for given in (noise.to_numpy(), noise.T):
            entry = result.judge(f, noise_sd=given).summary["methods"]["yours"]
            assert entry["log_likelihood"] == pytest.approx(expected)
    for shape in ((2, DRAWS), (3,), (DRAWS, 2, f.sizes["point"])):
        with pytest.raises(pc.InputError, match=r"does not show what its axes are.*DataArray"):
            read(result, f, noise_sd=np.ones(shape))


def test_a_noise_for_each_point_is_stored_and_drawn(two_targets, tmp_path):
    result, f = two_targets
    judged = result.judge(f, noise_sd=lambda x: np.exp(x.to_numpy()), finite=True)
    judged.save(tmp_path)
    again = pc.load(tmp_path).posteriors["yours"]
    np.testing.assert_allclose(again.noise(result.test.x)[0], np.exp(result.test.x))
    assert again.record.finite


@pytest.mark.parametrize(
    "form",
    [np.asarray, lambda p: p.round(2), lambda p: p.round(1), np.round, lambda p: (100 * p).round()],
    ids=["exact", "two decimals", "one decimal", "votes", "percentages"],
)
def test_probabilities_are_not_taken_for_logits(classes, form):
    result, f = classes
    with pytest.raises(pc.InputError, match="are probabilities"):
        read(result, form(special.softmax(f.to_numpy(), axis=-1)))


def test_standardised_units_are_named_and_draws_that_are_merely_wrong_are_judged(two_targets):
    result, f = two_targets
    mean, sd = result.train.y.mean(axis=0), result.train.y.std(axis=0)
    for given in ((f - mean) / sd, (f.to_numpy() - mean) / sd):
        with pytest.raises(pc.InputError, match=f"standardised units.*sd {sd[0]:.6g}, "):
            read(result, given)
    for wrong in (0 * f, f + 10 * sd, -f):
        entry = result.judge(wrong.to_numpy()).summary["methods"]["yours"]
        assert entry["calibration_verdict"] == "miscalibrated"


def test_rates_are_not_taken_for_their_logarithms():
    result, f = result_of(lambda x, rng: rng.poisson(np.exp(2 + x["a"] / 2)), "poisson")
    with pytest.raises(pc.InputError, match="on the log scale"):
        read(result, np.exp(f))
    with pytest.raises(pc.InputError, match="for each point is Gaussian"):
        read(result, f, noise_sd=np.ones(f.sizes["point"]))
    assert read(result, f).shape == (1, DRAWS)


def test_under_a_heteroscedastic_model_the_noise_comes_beside_the_means_or_after_them():
    result, f = result_of(
        lambda x, rng: x["a"] + np.exp(x["b"]) * rng.normal(size=150), "heteroscedastic"
    )
    own = result.posteriors["dropout"]
    noise = own.noise(result.points)
    with pytest.raises(pc.InputError, match="give it as noise_sd"):
        read(result, f)
    for found in (read(result, f, noise_sd=noise), read(result, np.dstack([f, 2 * np.log(noise)]))):
        assert found.score(result.test)["crps"] == pytest.approx(own.score(result.test)["crps"])
