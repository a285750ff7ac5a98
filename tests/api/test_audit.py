"""From a trained module and its rows to a report, in one call."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from support import exact_linear, first_screen, matches
from torch import nn

import ppl_compare as pc
from ppl_compare.report import findings
from ppl_compare.testing import assert_faithful

pytestmark = [
    pytest.mark.usefixtures("one_torch_thread"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
WEIGHTS = np.array([1.0, -2.0, 0.5])


class Line(nn.Module):
    """Linear in its weights, on fixed features, so that its posterior is known."""

    def __init__(self, rate=0.05):
        super().__init__()
        self.out, self.rate = nn.Linear(3, 1, bias=False), rate
        self.out.weight.data = torch.tensor(WEIGHTS[None]).float()

    def forward(self, x):
        return self.out(F.dropout(x.sin(), self.rate, self.training))


class Branching(Line):
    def forward(self, x):
        return super().forward(x if x.abs().max() < 1e3 else 0 * x)


def rows(count, seed=0, noise=0.5):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(count, 3)), columns=[*"abc"])
    return pc.Dataset(x, np.sin(x) @ WEIGHTS + noise * rng.normal(size=count))


@pytest.fixture(scope="module")
def result():
    stated = {"weight_decay": 0.01, "likelihood": {"noise_sd": 0.5}}
    return pc.audit(
        Line().eval(), rows(50), test=rows(100, 1), methods=["meanfield", "dropout"], **stated
    )


def test_the_reference_is_the_posterior_that_the_weight_decay_implies(result):
    # mean((y − f)²) + ½ wd ‖θ‖² has the prior variance 2σ² / (N wd); M is θ / p.
    scale = np.sqrt(2 * 0.25 / (50 * 0.01) / 0.95)
    mean, precision = exact_linear(scale * np.sin(result.train.x), result.train.y[:, 0], 0.5)
    mean, sd = scale * mean, scale * np.sqrt(np.diag(np.linalg.inv(precision)))
    drawn = result.posteriors["hmc"].weights()["out.weight"][:, :, 0]
    assert matches(drawn, mean, sd)
    assert not matches(drawn, mean, 1.2 * sd)
    np.testing.assert_allclose(
        result.posteriors["meanfield"].weights()["out.weight"].mean(("chain", "draw"))[0],
        mean,
        atol=0.03,
    )


def test_dropout_on_a_graph_minimises_its_closed_form(result):
    x, y, model = np.sin(result.train.x), result.train.y[:, 0], result.posteriors["hmc"].model
    # Masks are sampled, so each fit ends about 0.01 from the minimum.
    fits = [pc.fit(model, result.train, "dropout", drop_rate=0.3, seed=seed) for seed in range(5)]
    fit, found = fits[0], [each.weight_average().weights()["out.weight"][0, 0, 0] for each in fits]
    variance = fit.network.parameters["out.weight"].sd ** 2
    penalty = np.diag(0.3 / 0.7 * (x**2).sum(axis=0) + 0.25 / variance / 0.7)
    expected = np.linalg.solve(x.T @ x + penalty, x.T @ y)
    np.testing.assert_allclose(np.mean(found, axis=0), expected, rtol=0.02)
    assert fit.weights()["mask0"].mean() == pytest.approx(1, abs=1e-3)


def test_the_verdict_is_tried_under_a_wider_and_a_narrower_prior(result):
    entry, found = result.summary["methods"]["network"], result.summary["audit"]["sensitivity"]
    assert (entry["verdict"], found["survives"]) == ("unfaithful", True)
    assert found["wider"]["certified"] == found["narrower"]["certified"] == True  # noqa: E712
    assert "survives a change of prior" in " ".join(findings.of_audit(result.summary))


def test_the_mixture_test_takes_dense_layers_on_fixed_features(result):
    assert result.summary["mixture_test"]["verdict"] == "rejected"


def test_it_is_stored_as_json_and_predicts_without_its_module(result, tmp_path, call):
    assert "Your network" in result.save(tmp_path).read_text(encoding="utf-8")
    for name, again in pc.load(tmp_path).posteriors.items():
        assert again.predict(result.test.x).equals(result.posteriors[name].predict(result.test.x))
    assert call("report", tmp_path)[0] == 0
    assert result.posteriors["network"].to_arviz()["posterior"]["out.weight"].shape == (
        1,
        4_000,
        1,
        3,
    )


def test_a_graph_works_in_a_grid_and_in_a_users_test(result, tmp_path, here):
    model = pc.Model.from_torch(Line(), example=np.eye(3), likelihood={"noise_sd": 0.5})
    table = pc.grid(rows(40), folder=tmp_path, models=model, methods=["meanfield"])
    assert table["rmse"].item() < 1
    with pytest.raises(AssertionError, match="is unfaithful"):
        assert_faithful(model, rows(40), Line())


@pytest.fixture(scope="module")
def chosen():
    """An audit that chooses the prior. Its rows are few, so the choice matters."""
    net = nn.Sequential(nn.Linear(3, 1))
    net[0].weight.data, net[0].bias.data = 300 * Line().out.weight.data, torch.tensor([5e3])
    train, test = (pc.Dataset(np.sin(d.x), 5e3 + 300 * d.y) for d in (rows(9), rows(200, 1)))
    with pytest.warns(UserWarning, match="no active dropout"):
        return pc.audit(net, train, test=test)


def test_with_no_recipe_the_reference_learns_its_scales(chosen):
    assert "learns a scale for each layer" in chosen.summary["audit"]["prior"]
    assert "has no active dropout" in first_screen(chosen.summary)


def test_a_prior_that_we_chose_convicts_only_beyond_what_another_would_score(chosen, tmp_path):
    chosen.save(tmp_path)
    result, reference = pc.load(tmp_path), chosen.posteriors["hmc"]
    margin = result.summary["reference"]["landmarks"]["other_priors"]
    model = replace(
        reference.model, prior={"weight_sd": np.median(reference.draws["weight_sd0"]) / 2}
    )
    exact = pc.fit(model, result.train, "hmc", seed=1)
    f = exact.functions(result.points)
    near, far = (result.judge(each).summary["methods"]["yours"] for each in (f, f + 600))
    assert near["distance"] == pytest.approx(margin, abs=0.1)
    assert (near["verdict"], far["verdict"]) == ("inconclusive", "unfaithful")
    assert "the prior was not stated" in near["reason"]
    stated = pc.fit(reference.model, result.train, "hmc")
    assert pc.Judge(stated)(exact)["verdict"] == "unfaithful"


def overfitted(rng, rows=40):
    """A line that passes through its training rows, for it has an input for each."""
    x = rng.normal(size=(rows + 1_000, rows))
    data = pc.Dataset(x, x[:, 0] + 0.1 * rng.normal(size=len(x)))
    train, test = data.take(np.arange(rows)), data.take(np.arange(rows, len(x)))
    net = nn.Sequential(nn.Linear(rows, 1, bias=False))
    net[0].weight.data = torch.tensor(np.linalg.lstsq(train.x, train.y, rcond=0.02)[0].T).float()
    return net, train, test


@pytest.mark.parametrize("likelihood", ["gaussian", "student-t"])
def test_the_noise_comes_from_rows_that_the_network_has_not_seen(likelihood, rng):
    net, train, test = overfitted(rng)
    result = pc.audit(net, train, test=test, likelihood=likelihood, draws=50, budget=1e-6)
    entry, noise = result.summary["methods"]["network"], result.posteriors["network"].noise()
    assert noise[0, 0, 0] == pytest.approx(
        entry["rmse"], rel=4.5 / 1_000**0.5 + 0.05 * (likelihood != "gaussian")
    )
    assert entry["coverage"] == pytest.approx(0.95, abs=4.5 * (0.0475 / 1_000) ** 0.5)
    assert "the noise in its intervals is ours" in result.summary["audit"]["noise"]


def test_no_row_is_judged_with_a_noise_that_it_helped_to_fit():
    test = rows(20, 1)
    test.y[0] += 30
    entry = pc.audit(Line(0), rows(50), test=test, budget=1e-6).summary["methods"]["network"]
    assert entry["settings"]["noise_rows"] == 20
    assert entry["log_likelihood"] < -30  # with its own noise, it would be −3.3


def test_the_noise_does_not_depend_on_where_an_outlier_stands():
    test, found = rows(3_000, 1), []
    test.y[0] += 60
    for order in (np.arange(3_000), np.roll(np.arange(3_000), 1)):
        result = pc.audit(Line(0), rows(50), test=test.take(order), draws=50, budget=1e-6)
        found.append(result.posteriors["network"].noise()[0, 0, 0])
    assert found == pytest.approx([result.summary["methods"]["network"]["rmse"]] * 2, rel=1e-3)


def test_the_error_in_our_noise_convicts_no_network(result):
    """The noise is 0.5, but twenty rows could well show 0.72. Many rows could not."""
    judge, network = pc.Judge(result.posteriors["hmc"], result.test), result.posteriors["hmc"]
    wide = network.take(chains=[0, 1]).with_parameters({"noise_sd": np.array([0.72])})
    for count, cause in ((20, "noise_unsure"), (20_000, "above_limit")):
        record = replace(wide.record, converged=True, settings={"noise_rows": count})
        assert judge(replace(wide, record=record))["predictive_cause"] == cause


def test_the_noise_is_the_same_with_or_without_a_reference(chosen):
    net = nn.Sequential(nn.Linear(3, 1))
    net[0].weight.data, net[0].bias.data = 300 * Line().out.weight.data, torch.tensor([5e3])
    alone = pc.audit(net, chosen.train, test=chosen.test, budget=1e-6)
    assert "hmc" not in alone.posteriors
    assert alone.summary["run"] == chosen.summary["run"]
    for key in ("log_likelihood", "coverage", "calibration_reason"):
        assert alone.summary["methods"]["network"][key] == chosen.summary["methods"]["network"][key]
    assert alone.posteriors["network"].noise()[0, 0, 0] == pytest.approx(150, rel=4.5 / 400**0.5)


def test_the_bars_that_people_plot_are_in_the_first_lines(result):
    table = result.posteriors["network"].predict(result.test.x)
    share = ((table["mean"] - result.test.y[:, 0]).abs() <= 1.96 * table["function_sd"]).mean()
    assert result.summary["methods"]["network"]["spread_coverage"] == share < 0.9
    assert f"1.96 sd covers {share:.0%} of" in first_screen(result.summary)


def test_the_report_says_what_was_held_fixed():
    net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Dropout(0.1), nn.Linear(3, 1))
    net[0].requires_grad_(False)
    stated = {"weight_decay": 0.01, "likelihood": {"noise_sd": 2.0}, "output": lambda out: out}
    summary = pc.audit(net, rows(30), methods=["map"], budget=1e-6, **stated).summary
    assert summary["audit"]["reading"]["fixed"] == ["0.weight", "0.bias"]
    assert "with no uncertainty: 0.weight, 0.bias." in " ".join(findings.of_audit(summary))


@pytest.mark.parametrize("kind", [Line, Branching])
@pytest.mark.parametrize(("noise", "verdict"), [(None, "calibrated"), (0.5, "miscalibrated")])
def test_with_no_reference_there_is_still_a_verdict(kind, noise, verdict, tmp_path):
    said = "HMC would need at least" if kind is Line else "control flow depends on the data"
    with pytest.warns(UserWarning, match=said):
        result = pc.audit(
            kind(0.001),
            rows(2_000),
            test=rows(1_000, 1, 1.5),
            likelihood=noise and {"noise_sd": noise},
            budget=0.01 if kind is Line else 600,
            draws=1_000,
        )
    entry, network = result.summary["methods"]["network"], result.posteriors["network"]
    assert (entry["calibration_verdict"], entry["verdict"]) == (verdict, "inconclusive")
    assert said in entry["reason"]
    variance = 0.001 / 0.999 * np.sin(result.probes["test"]) ** 2 @ WEIGHTS**2
    share = variance.sum() / (variance + network.noise()[0, 0, 0] ** 2).sum()
    assert entry["function_share"]["test"] == pytest.approx(
        share, rel=0.01 if kind is Line else 0.99
    )
    f = network.functions([[1.0, 1.1, 1.2]] * 2)
    np.testing.assert_allclose(f[..., 0, 0], f[..., 1, 0], atol=1e-6)
    if verdict == "calibrated":
        result.save(tmp_path)
        assert "predictions" in pc.load(tmp_path).plot()


@pytest.mark.parametrize("scale", ["log-variance", "log-sd", "variance", "sd"])
def test_what_a_second_head_means_is_found_from_the_training_errors(scale):
    class Heads(Line):
        def forward(self, x):
            mean, sd = super().forward(x), torch.full((len(x), 1), 0.3)
            found = sd**2 if "variance" in scale else sd
            return mean, found.log() if "log" in scale else found + 0 * mean.exp()

    result = pc.audit(Heads(0), rows(200, noise=0.3), draws=50, budget=1e-6)
    assert result.summary["audit"]["reading"]["outputs"]["scale"] == scale
    assert result.posteriors["network"].noise([[0, 0, 0]])[0, 0, 0] == pytest.approx(0.3, rel=1e-4)


def test_the_command_runs_a_file_and_sets_its_status(tmp_path, call, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = """
import torch
from torch import nn
print("loading")
def same(out):
    return out
def build():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv1d(1, 2, 2), nn.Dropout1d(), nn.Flatten(), nn.Linear(4, 1))
"""
    (tmp_path / "net.py").write_text(source)
    for name, data in {"train": rows(50), "test": rows(300, 1, noise=9)}.items():
        data.inputs.assign(y=data.y).to_csv(f"{name}.csv", index=False)
    command = "audit net.py:build train.csv --target y --test test.csv --budget 1e-6 --out run"
    command += " --output net.py:same --draws 50"
    assert "fails on 50 rows of shape (3,)" in call(*command.split())[2]
    for _ in range(2):
        status, out, _ = call(
            *command.split(),
            "--shape",
            "1,3",
            "--noise-sd",
            0.5,
            "--require",
            "network:calibration",
        )
        assert (status, bool(re.match(r"(?s).*Error bars +miscalibrated", out))) == (1, True)
    assert call("predict", "run", "test.csv", "--method", "network")[1].count("\n") == 301
    for name, said in [("net.py:torch", "no torch module"), ("net.py", "give FILE.py:NAME")]:
        assert said in call("audit", name, "train.csv", "--target", "y")[2]
