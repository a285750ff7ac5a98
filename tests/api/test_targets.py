"""Targets as real data have them: counts, labels, uneven noise and blanks."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import exact_linear, linear, matches, posterior_of

import ppl_compare as pc
from ppl_compare.estimators import BayesianClassifier, BayesianRegressor

QUICK = {"drop_rate": 0.05, "max_steps": 400, "restarts": 1, "draws": 100}
LINEAR = ("--model", "linear", "--methods", "dropout")


@pytest.fixture
def counts(rng, tmp_path):
    x = rng.uniform(-1, 1, 200)
    table = pd.DataFrame({"dose": x, "seen": rng.poisson(np.exp(0.2 + x)).clip(0, 6)})
    table.to_csv(tmp_path / "counts.csv", index=False)
    return table, tmp_path / "counts.csv"


@pytest.fixture(scope="module")
def assays():
    """The second is run only for the hits of the first."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    y = x @ [[1.0, -1.0], [0.5, 2.0]] + rng.normal(size=(300, 2)) * [1.0, 0.5]
    y[y[:, 0] < 1, 1] = np.nan
    return pd.DataFrame(np.hstack([x, y]), columns=["a", "b", "first", "second"])


def two_sites(rng, rows):
    x = rng.uniform(-2, 2, (rows, 1))
    sd = 0.1 + 0.9 * special.expit(6 * x)
    return pc.Dataset(x, 50 + 10 * (np.sin(x) + sd * rng.normal(size=x.shape)))


@pytest.mark.parametrize(
    ("kind", "method", "holds"),
    [("heteroscedastic", m, True) for m in ("hmc", "meanfield", "dropout")]
    + [("gaussian", "dropout", False)],
)
def test_intervals_hold_in_the_quiet_half_and_the_noisy_half(kind, method, holds, rng):
    train, test = two_sites(rng, 800), two_sites(rng, 4_000)
    options = {"hmc": {"draws": 100}, "meanfield": {"draws": 400}}.get(method, {"draws": 400})
    fit = pc.fit(pc.Model([10], activation="tanh", likelihood=kind), train, method, **options)
    found = replace(fit, record=replace(fit.record, converged=True)).predict(test.x)
    inside = (found["lower"] <= test.y[:, 0]) & (test.y[:, 0] <= found["upper"])
    assert inside.groupby(test.x[:, 0] > 0).mean().between(0.92, 0.98).all() == holds
    if holds:
        np.testing.assert_allclose(fit.noise([[-1.5], [1.5]]).mean(0)[:, 0], [1, 10], rtol=0.2)
        assert fit.functions([[0.0]]).sizes["output"] == 1


@pytest.mark.parametrize("method", ["hmc", "meanfield", "dropout"])
def test_a_blank_leaves_out_its_value_and_not_its_row(method, assays, tmp_path):
    assays.to_csv(tmp_path / "assays.csv", index=False)
    with pytest.warns(UserWarning, match=r"rest of their rows kept: second \(\d+\)"):
        data = pc.load_data(tmp_path / "assays.csv", ["first", "second"])
    fit = pc.fit(linear(2, noise_sd=[1.0, 0.5]), data, method)
    w = fit.weights()["w0"].to_numpy()
    for index, (name, noise) in enumerate({"first": 1.0, "second": 0.5}.items()):
        rows = assays.dropna(subset=name)
        mean, precision = exact_linear(rows[["a", "b"]].to_numpy(), rows[name].to_numpy(), noise)
        sd = np.sqrt(np.diag(np.linalg.inv(precision)))
        assert (abs(w[..., index].mean((0, 1)) - mean) < 0.2 * sd).all()
        assert method != "hmc" or matches(w[..., index], mean, sd)
    whole = assays.dropna().to_numpy()
    biased, precision = exact_linear(whole[:, :2], whole[:, 2])
    gap = w[..., 0].mean((0, 1)) - biased
    assert gap @ precision @ gap > 2**2


@pytest.mark.parametrize("method", ["dropout", "gp"])
def test_scores_for_each_target_are_those_of_its_own_values(method, assays):
    data = pc.Dataset(assays[["a", "b"]], assays[["first", "second"]])
    whole = data.take(np.flatnonzero(assays["second"].notna()))
    fit = pc.fit(linear(2, noise_sd=[1.0, 0.5]), whole, method)
    scores, found = fit.score(data), fit.predict(assays)
    errors = {name: (assays[name] - found[f"mean_{name}"]).dropna() for name in data.targets}
    densities = {
        name: stats.norm.logpdf(error, scale=found[f"predictive_sd_{name}"][error.index])
        for name, error in errors.items()
    }
    for name, own in scores["by_target"].items():
        assert own["rows"] == len(errors[name])
        assert own["rmse"] == pytest.approx(np.sqrt((errors[name] ** 2).mean()))
        assert own["log_likelihood"] == pytest.approx(densities[name].mean())
    assert scores["rmse"] == pytest.approx(np.sqrt((pd.concat(errors) ** 2).mean()))
    assert scores["log_likelihood"] == pytest.approx(sum(map(sum, densities.values())) / 300)


def test_a_run_with_blanks_is_stored_and_reported(assays, tmp_path):
    data = pc.Dataset(assays[["a", "b"]], assays[["first", "second"]])
    model = pc.Model([4], prior={"weight_sd": "learned"})
    options = {"dropout": {"tune_freely": True, "max_steps": 400, "draws": 50}}
    result = pc.compare(model, data, methods=["dropout"], options=options)
    assert np.isfinite(result.posteriors["dropout"].groups["tuning"]["log_likelihood"]).all()
    assert '<td class="left">second</td>' in result.save(tmp_path).read_text(encoding="utf-8")
    stored = pc.load(tmp_path)
    np.testing.assert_array_equal(stored.train.y, result.train.y)
    assert np.isfinite(stored.posteriors["dropout"].to_arviz(stored.train).log_likelihood.y).all()
    with pytest.raises(pc.InputError, match="gp takes no blank"):
        pc.fit(model, data, "gp")


@pytest.mark.parametrize(
    ("y", "model", "words"),
    [
        ([[1, 2], [np.nan, np.nan], [3, 1]], {}, "Every target is missing in .*row 2"),
        ([[1, np.nan], [2, np.nan], [3, np.nan]], {}, "'y1' is blank in all"),
        ([[1, 2], [2, 5], [3, 1]], {"noise_sd": [1, 2, 3]}, "3 numbers for 2 targets"),
        ([3, 1, -2], "poisson", "-2 in column 'y', row 3 does not suit"),
        ([3, 1.5, 2], "negative-binomial", "1.5 in column 'y', row 2"),
        ([[3, 1], [1, 0], [2, 2]], "log-normal", "0 in column 'y1', row 2"),
        ([1, 0, 0.5], "bernoulli", "0.5 in column 'y', row 3"),
        (["a", "b", "c"], "bernoulli", "3 classes"),
        (["a", "b", "c"], "poisson", "holds text"),
        ([[1, 0], [1, 1], [0, np.nan]], None, "--likelihood bernoulli"),
    ],
)
def test_unsuitable_targets_are_refused(y, model, words):
    with pytest.raises(pc.InputError, match=words):
        pc.fit(pc.Model(likelihood=model), pc.Dataset([1.0, 2, 4], y), "dropout")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("as_test", [False, True])
def test_a_bad_count_is_refused_by_its_line_wherever_the_split_puts_it(as_test, seed, counts, call):
    table, file = counts
    table.assign(seen=table["seen"].mask(table.index == 40, 2.5)).to_csv(
        bad := file.with_name("bad.csv"), index=False
    )
    files = [file, "--test", bad] if as_test else [bad, "--test-fraction", 0.5]
    status, _, err = call("run", *files, "--target=seen", "--likelihood=poisson", "--seed", seed)
    assert (status, "2.5 in column 'seen', line 42" in err) == (2, True)


def test_the_first_line_says_what_whole_numbers_were_taken_for(counts, call, tmp_path):
    def run(*options):
        out = tmp_path / f"run{len(list(tmp_path.iterdir()))}"
        _, said, err = call("run", counts[1], "--target=seen", *LINEAR, "--out", out, *options)
        return err.splitlines()[0], " ".join(said.split()), out

    first, *_ = run()
    assert all(w in first for w in ("taken as classes", "--likelihood poisson", "for ratings"))
    first, said, _ = run("--likelihood", "gaussian")
    assert "taken as" not in first
    assert "cross zero for" in said
    assert "try --likelihood poisson or negative-binomial" in said
    first, said, out = run("--likelihood", "poisson")
    assert "poisson regression" in first
    assert "cross zero" not in said
    assert json.loads((out / "summary.json").read_text())["data"]["likelihood"] == "poisson"
    lines = call("predict", out, counts[1], "--method", "dropout")[1].splitlines()
    assert lines[0] == "mean,function_sd,predictive_sd,lower,upper"
    assert all(cell.isdecimal() for line in lines[1:] for cell in line.split(",")[3:])


def test_a_grid_takes_a_likelihood(counts, call, here, tmp_path):
    common = counts[1], "--target=seen", *LINEAR, "--out", tmp_path / "grid"
    assert call("grid", *common, "--likelihood=poisson")[0] == 0
    assert [cell.model.likelihood.kind for cell in here] == ["poisson"]
    models = [pc.Model([], likelihood=kind) for kind in ("gaussian", "poisson")]
    table = pc.grid(
        pc.load_data(counts[1], "seen"), folder=tmp_path / "grid", models=models, methods="dropout"
    )
    assert table["model"].tolist() == ["linear", "linear-poisson"]
    assert table["log_likelihood"].idxmax() == 1


@pytest.mark.parametrize("kind", ["log-normal", "heteroscedastic", "student-t"])
def test_results_follow_the_targets_units(kind, rng):
    x = rng.normal(size=(50, 1))
    y, model = np.exp(x + rng.normal(size=x.shape)), pc.Model([], likelihood=kind)
    data = [pc.Dataset(x, factor * y) for factor in (1, 1e6)]
    first = pc.fit(model, data[0], "meanfield", draws=50)
    second = posterior_of(model, data[1], first.draws)
    np.testing.assert_allclose(second.predict(x), 1e6 * first.predict(x), rtol=1e-4)
    lost = first.score(data[0])["log_likelihood"] - second.score(data[1])["log_likelihood"]
    assert lost == pytest.approx(np.log(1e6))


def test_large_counts_do_not_fight_the_prior(rng):
    x = rng.normal(size=(20, 1))
    data = pc.Dataset(x, rng.poisson(1e6 * np.exp(0.3 * x + 0.5 * rng.normal(size=x.shape))))
    fit = pc.fit(pc.Model([], likelihood="negative-binomial"), data, "meanfield")
    assert fit.functions([[0.0]]).mean() == pytest.approx(np.log(1e6), abs=0.4)


@pytest.mark.parametrize("words", [("no", "yes"), ("FALSE", "TRUE"), ("N", "y"), (0, 1)])
def test_labels_are_read_however_they_are_spelled(words, rng, call, tmp_path):
    x = rng.normal(size=80)
    yes = rng.uniform(size=(80, 2)) < special.expit(3 * x[:, None] * [1, -1])
    table = pd.DataFrame(np.array(words, object)[yes * 1], columns=["rash", "fever"]).assign(x=x)
    table.loc[:9, "fever"] = None
    table.to_csv(file := tmp_path / "labels.csv", index=False)
    options = "--target=rash", "--target=fever", "--likelihood=bernoulli", "--test", file
    assert call("run", file, *options, *LINEAR, "--out", tmp_path / "run")[0] == 0
    result = pc.load(tmp_path / "run")
    expected = np.where(table[["rash", "fever"]].isna(), np.nan, yes)
    np.testing.assert_equal([result.train.y, result.test.y], [expected] * 2)
    found = result.posteriors["dropout"].predict(table)
    accuracy = (found["label_fever"] == yes[:, 1])[10:].mean()
    assert result.summary["methods"]["dropout"]["by_target"]["fever"]["accuracy"] == accuracy > 0.7
    assert ((found["p_rash"] > 0.5) == found["label_rash"]).all()


def test_one_label_keeps_its_own_classes(rng):
    x = rng.normal(size=(60, 1))
    y = np.where(x[:, 0] + rng.logistic(size=60) / 3 > 0, "sick", "healthy")
    fit = pc.fit(pc.Model([], likelihood="bernoulli"), pc.Dataset(x, y), "dropout")
    found = fit.predict([[-2.0], [2.0]])
    assert found["label"].tolist() == ["healthy", "sick"]
    np.testing.assert_allclose(found["p_sick"], special.expit(fit.functions([-2, 2])[0, 0, :, 0]))


@pytest.mark.filterwarnings("ignore:These predictions")
def test_the_estimators_take_counts_labels_and_blanks(counts, assays):
    x, y = counts[0][["dose"]], counts[0]["seen"]
    regressor = BayesianRegressor("linear", likelihood="poisson").fit(x, y)
    mean, sd = regressor.predict(x, return_std=True)
    np.testing.assert_allclose(sd**2, mean)  # nothing is dropped
    x, y = assays[["a", "b"]], assays[["first", "second"]]
    assert len(BayesianRegressor(options=QUICK).fit(x, y).posterior_.train) == 300
    classifier = BayesianClassifier(options=QUICK).fit(x, (x > 0) * 1)
    assert classifier.predict_proba(x).shape == (300, 2)
    assert classifier.score(x, (x > 0) * 1) > 0.9
