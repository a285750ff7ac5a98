"""What a user reads first, and what the report and `predict` add to it."""

import html
import io
import shlex
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from support import linear, posterior_of

import ppl_compare as pc
from ppl_compare.checks.baselines import baselines
from ppl_compare.checks.finding import Split
from ppl_compare.report import tables
from ppl_compare.report.answers import answers
from ppl_compare.report.digits import rounded


def words(text):
    return " ".join(html.unescape(text).split())


@pytest.fixture
def sites(rng, tmp_path, monkeypatch):
    """One site is ten times noisier than the other."""
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"id": [f"{i:05}" for i in range(900)], "dose": rng.uniform(0, 9, 900)})
    table["site"] = rng.choice(["quiet", "<loud>"], 900, p=[0.8, 0.2])
    table["y"] = table["dose"] + rng.normal(size=900) * np.where(table["site"] == "quiet", 1, 10)
    table.loc[:1, "dose"] = np.nan
    table.to_csv("sites.csv", index=False)
    return table


def test_a_matched_posterior_that_is_miscalibrated_is_said_so_first(sites, call):
    command = "run sites.csv --target y --model linear --test-fraction 0.4 --out run"
    more = "--methods meanfield,hmc --group site --ignore site --require meanfield:predictive"
    status, out, _ = call(*command.split(), *more.split())
    first = words(out.split("\n\n")[0])
    assert status == 0
    assert first.startswith("Error bars miscalibrated. HMC and Mean-field VI. For HMC:")
    assert all(part in first for part in ("site is '<loud>'", "the model is at fault"))
    assert call(*command.split(), *more.split(), "--require", "hmc:calibration")[0] == 1

    result = pc.load("run")
    raw = pc.Result.save(result, "again").read_text(encoding="utf-8")
    page = words(raw)
    assert "<loud>" not in raw
    assert page.index("the model is at fault") < page.index("<table")
    said = [
        "identifiers or free text: id",
        "on request: site",
        "training rows: dose (",
        "one split",
    ]
    assert all(part in page for part in (*said, "linear baseline", "ppl-compare predict . new.csv"))
    assert "hmc: certified" in repr(result)
    assert words(str(result).split("\n\n")[0]) == first
    assert result.summary["methods"]["hmc"]["verdict"] == "faithful"
    # The groups are stored, so that what is judged later is tested in them too.
    later = result.judge(result.posteriors["meanfield"]).summary["methods"]["yours"]
    assert "site is" in later["calibration_reason"]
    figures = result.plot()
    assert {"functions", "predictions", "calibration"} <= figures.keys()
    assert all(isinstance(figure, Figure) for figure in figures.values())


def test_calibration_is_required_without_hmc(sites, call):
    command = "run sites.csv --target y --model linear --methods gp --require gp:calibration"
    assert call(*command.split(), "--test-fraction", 0.4)[0] == 1
    status, out, _ = call(*command.split(), "--test-fraction", 0.003)
    assert (status, "test rows would decide" in words(out)) == (3, True)
    assert "or require gp:calibration" in call(*command.split(), "--require", "gp")[2]


def test_methods_are_ranked_and_headed_by_the_mass_that_they_cover():
    def entry(covered, distance):
        figures = {"mass_covered": {"train": 0.95, "between": covered}, "distance": {"a": distance}}
        return figures | {"verdict": "unfaithful", "reason": f"It holds {covered}."}

    methods = {"point": entry(0, 1), "wide": entry(1, 3), "dropout": entry(0.3, 1.24)}
    methods |= {"near": entry(0.92, 0.4), "rare": entry(0, 1.3) | {"sd_ratio": {"a": 0.08}}}
    summary = {"methods": methods}
    assert tables.ranked(summary) == ["near", "wide", "dropout", "rare", "point"]
    summary = {"methods": methods | {"hmc": {}}, "reference": {"grade": "certified"}}
    assert answers(summary)[-1].text.endswith("For point: It holds 0.")


def test_test_rows_that_repeat_training_rows_are_counted_and_the_rest_scored(line):
    train, test = line.take(np.arange(30)), line.take(np.arange(24, 40))
    result = pc.compare(pc.Model([]), train, test=test, methods=["gp"])
    rest = result.summary["methods"]["gp"]["on_new_rows"]
    assert (result.summary["data"]["repeated_rows"], rest["rows"]) == (6, 10)
    own = result.posteriors["gp"].score(line.take(np.arange(30, 40)))
    assert rest["rmse"] == pytest.approx(own["rmse"])


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "categorical", "bernoulli"])
def test_the_baselines_score_as_the_true_constant_and_linear_models_do(kind, rng):
    x = rng.normal(size=(12_000, 2))
    chance = stats.logistic.cdf(2 * x)
    y = {"gaussian": 3 * x[:, 0] + 4 * rng.normal(size=len(x)), "poisson": rng.poisson(4, len(x))}
    y = y.get(kind, (rng.random(x.shape) < chance)[:, : 1 + (kind == "bernoulli")])
    data = pc.Dataset(x, y)
    train, test = data.take(np.arange(10_000)), data.take(np.arange(10_000, 12_000))
    like = posterior_of(pc.Model([], likelihood=kind), train, {})
    constant, line = baselines(like, Split(train, test, 0)).figures.values()
    if kind == "poisson":
        assert "log_likelihood" not in constant
        assert constant["rmse"] == pytest.approx(2, abs=4.5 * 2 / np.sqrt(4_000))
        return
    truths = [-stats.norm.entropy(scale=sd) for sd in (5, 4)]
    if kind != "gaussian":
        truths = [-y.shape[1] * stats.bernoulli.entropy(p).mean() for p in (0.5, chance)]
    for found, truth in zip((constant, line), truths, strict=True):
        assert abs(found["log_likelihood"] - truth) < 4.5 * found["log_likelihood_se"] + 1e-3
    assert line["log_likelihood"] - truths[0] > 4.5 * line["log_likelihood_se"]


def test_predict_keeps_columns_as_written_and_warns_outside_the_training_range(sites, call):
    call(*"run sites.csv --target y --model linear --methods gp --out run".split())  # noqa: SIM905
    new = pd.DataFrame({"ID": ["007", "=1+1", "12345678901234567890"], "dose": [4, 9.1, 30]})
    new.assign(site="quiet", mean=[1, 2, 3]).to_csv("new.csv", index=False)
    command = ["predict", "run", "new.csv", "--method", "gp"]
    status, out, said = call(*command, "--keep", "id", "--keep", "mean")
    table = pd.read_csv(io.StringIO(out), dtype=str)
    assert (status, [*table][:3]) == (0, ["ID", "input_mean", "mean"])
    assert table["ID"].tolist() == ["007", "'=1+1", "12345678901234567890"]
    assert "1 of 3 rows lie outside the training range, the first at row 3, in: dose (1)" in said
    assert table["predictive_sd"].str.len().max() == 4
    assert "Unknown column 'name'" in call(*command, "--keep", "name")[2]
    with warnings.catch_warnings(action="error"):
        pc.load_posterior("run/gp.nc").predict(sites[2:])


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e6])
def test_rounding_follows_the_uncertainty_and_not_the_size_of_a_value(scale, rng):
    data = pc.Dataset(np.ones((9, 1)), np.arange(9.0))
    w = scale * (123_456 + 0.1 * rng.normal(size=(1, 500, 1, 1)))
    posterior = posterior_of(linear(1, noise_sd=2 * scale), data, {"w0": w})
    table = posterior.predict([[1.0]])
    short = rounded(table, posterior)
    assert ((short - table).abs() <= 0.005 * scale).all(axis=None)
    assert all(len(f"{value / scale:.12g}") <= 10 for value in short.iloc[0])


def test_a_small_table_ends_with_the_command_that_judges_every_row(rng, tmp_path, call):
    x = rng.normal(size=900)
    pd.DataFrame({"x": x, "y": x + rng.normal(size=900)}).to_csv(
        path := tmp_path / "a.csv", index=False
    )
    own = "--target y --model linear --methods gp,dropout --drop-rate 0.1 --drop-inputs"
    out = call("run", path, *own.split(), "--out", tmp_path / "run")[1]
    assert "Error bars inconclusive" in words(out)
    assert len(out.splitlines()) <= 20
    command = shlex.split(out.partition("To judge every row, run: ")[2])[1:]
    status, out, said = call(*command, "--require", "gp:calibration")
    assert (status, said.count("using the stored fit"), "To judge" in out) == (0, 2, False)
    summary = pc.load(tmp_path / "run").summary
    assert summary["data"]["rows_in_folds"] == summary["uses"]["prediction"]["rows"] == 900
    assert summary["methods"]["gp"]["rmse"] == pytest.approx(1, abs=4.5 / 1_800**0.5)
    times = {each: each.stat().st_mtime_ns for each in (tmp_path / "run/.folds").iterdir()}
    verbose = call(*command, "--verbose")[1]
    assert (len(times), "99% interval" in words(verbose)) == (10, True)
    assert times == {each: each.stat().st_mtime_ns for each in times}


def test_the_command_takes_other_sets_and_refers_rows(tmp_path, monkeypatch, call):
    monkeypatch.chdir(tmp_path)
    iris = pc.load_data("iris")
    table = iris.inputs.assign(kind=iris.y[:, 0])
    table[:100].to_csv("two.csv", index=False)
    table[75:].to_csv("later.csv", index=False)
    table[100:].iloc[:, 3::-1].to_csv("new.csv", index=False)
    own = "two.csv --target kind --model linear --methods laplace --test-fraction 0.6 --out run"
    assert call("run", *own.split(), "--probes", "new.csv", "--shifted", "2025=later.csv")[0] == 0
    entry = pc.load("run").summary["methods"]["laplace"]
    assert entry["novelty_auroc"].keys() == {"new", "2025"}
    found = entry["shifted"]["2025"]
    assert (found["rows"], found["unseen_class_rows"], found["accuracy"]) == (75, 50, 1)
    assert {"referral.png", "novelty.png"} <= {each.name for each in tmp_path.glob("run/figures/*")}
    for risk, referred, said in ((0.2, False, "0% of the rows"), (0.01, True, "No threshold")):
        _, out, err = call("predict", "run", "two.csv", "--refer", risk)
        assert {*pd.read_csv(io.StringIO(out))["refer"]} == {referred}
        assert said in err
