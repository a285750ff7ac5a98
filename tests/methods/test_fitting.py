"""How trained fits stop and tune, what they refuse, and what they leave alone."""

import numpy as np
import pytest
import torch
from support import one_weight

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.methods import dropout
from ppl_compare.methods.torch_scope import isolated
from ppl_compare.methods.training import guides, loop, tuning
from ppl_compare.methods.training.dropout_stack import DropoutStack
from ppl_compare.methods.training.options import WEIGHT_SDS, Candidate, TrainingOptions

MODEL = pc.Model([3])


def test_tuning_scores_held_out_rows_and_refits_on_all(line, monkeypatch):
    trained_on, scored_on = [], []
    start, likelihood = DropoutStack.__init__, DropoutStack.log_likelihood

    def spy_on_start(self, problem, *arguments):
        start(self, problem, *arguments)
        trained_on.append(self.folds.tolist())

    def spy_on_likelihood(self, values, rows, masks):
        if masks[1].shape[-2] == 1:
            scored_on[:] = rows.tolist()
        return likelihood(self, values, rows, masks)

    monkeypatch.setattr(DropoutStack, "__init__", spy_on_start)
    monkeypatch.setattr(DropoutStack, "log_likelihood", spy_on_likelihood)
    tuned = pc.fit(MODEL, line, "dropout", max_steps=400)
    for training, validation in zip(trained_on[0], scored_on, strict=True):
        assert sorted(training + validation) == list(range(40))
    assert trained_on[1] == [list(range(40))]

    table = tuned.groups["tuning"].to_dataframe()
    assert tuple(table["drop_rate"]) == dropout.RATES
    rate = table["drop_rate"][table["log_likelihood"].idxmax()]
    assert tuned.weights().identical(
        pc.fit(MODEL, line, "dropout", drop_rate=rate, max_steps=400).weights()
    )


def test_halving_keeps_each_candidate_with_its_own_weights(line, monkeypatch):
    """With nothing to learn between the scorings, a finalist's score must stay what it was."""
    problem = Problem.pose(MODEL, line)
    choices = [Candidate((0.0, rate)) for rate in (0.7, 0.01, 0.5, 0.05, 0.6, 0.1, 0.8)]
    monkeypatch.setattr(tuning, "HALVING_DRAWS", 400)
    with isolated(problem.network, 0, "cpu"):
        search = tuning.SuccessiveHalving(problem, choices, np.random.default_rng(0))
        options = dropout.Options(max_steps=200).checked(problem)
        values = loop.train(search, options, tuning.SCHEDULE).values
        assert search.narrow(values, cycles=1) is None
        going_on = search.narrow(values, cycles=2)
        before = search.scores.copy()
        assert sorted(search.live) == sorted(np.argsort(-before)[:4])
        np.testing.assert_allclose(
            search._score(values[going_on], 400), before[search.live], atol=0.03
        )
        assert not np.allclose(search._score(values[:20], 400), before[search.live], atol=0.03)


def test_cycles_shorter_than_an_epoch_are_skipped():
    fit = pc.fit(*one_weight(500), "dropout", drop_rate=0, batch_size=1, max_steps=900)
    assert fit.groups["training"]["step"].to_numpy().tolist() == [800, 900]


def test_the_choice_is_the_best_finalist(line, monkeypatch):
    monkeypatch.setattr(loop, "FIRST_CYCLE", 10)
    tuned = pc.fit(MODEL, line, "dropout", max_steps=150)
    finalists = tuned.groups["tuning"].to_dataframe().query("finalist")
    assert len(finalists) == tuning.FINALISTS
    best = finalists.loc[finalists["log_likelihood"].idxmax(), "drop_rate"]
    assert tuned.record.settings["drop_rate"][-1] == best


def test_a_learned_scale_is_chosen_for_dropout_and_has_a_factor_in_vi(line):
    model = pc.Model([3], prior={"weight_sd": "learned"})
    chosen = pc.fit(model, line, "dropout", drop_rate=0.01, max_steps=400)
    assert np.unique(chosen.weights()["weight_sd0"]).item() == pytest.approx(
        chosen.record.settings["weight_sd"]
    )
    assert chosen.groups["tuning"].sizes["candidate"] == len(WEIGHT_SDS)
    assert pc.fit(model, line, "meanfield", max_steps=100).weights()["weight_sd1"].std() > 0.01


@pytest.mark.parametrize(
    ("options", "dropped"),
    [
        ({"drop_rate": 0.25}, [0, 0.25, 0.25]),
        ({"drop_rate": 0.25, "drop_inputs": True}, [0.25, 0.25, 0.25]),
        ({"drop_rate": [0.1, 0, 0.5]}, [0.1, 0, 0.5]),
    ],
)
def test_whole_units_are_dropped_at_the_stated_rates(line, options, dropped):
    weights = pc.fit(pc.Model([4, 3]), line, "dropout", max_steps=5, **options).weights()
    for layer, rate in enumerate(dropped):
        silent = weights[f"w{layer}"].to_numpy() == 0
        assert (silent.any(axis=-1) == silent.all(axis=-1)).all()
        assert silent.mean() == pytest.approx(rate)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("nuts", {}, "dropout, meanfield, hmc"),
        (
            "dropout",
            {"droprate": 0.1},
            "Unknown dropout option 'droprate'; use one of: .*drop_rate",
        ),
        ("meanfield", {"budget": 5}, "Unknown meanfield option"),
        ("dropout", {"drop_rate": 1}, "below 1"),
        ("dropout", {"drop_rate": [0.1]}, "2 weight layers"),
        ("dropout", {"drop_inputs": "yes"}, "true or false"),
        ("meanfield", {"batch_size": -1}, "whole number"),
        ("meanfield", {"draws": 10**9}, "at most"),
        ("dropout", {"restarts": 10**6}, "at most"),
        ("hmc", {"chains": 10**6}, "at most"),
        ("hmc", {"budget": 0}, "positive number of seconds"),
        ("hmc", {"seed": -1}, "at least 0"),
        ("hmc", {"probes": np.zeros((3, 5))}, "5 columns"),
        ("hmc", {"resume": "runs/a"}, "earlier hmc fit"),
    ],
)
def test_bad_options_are_refused(line, method, options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.fit(MODEL, line, method, **options)


def test_a_cycle_that_blows_up_or_ends_worse_is_not_convergence():
    def converged(*objectives):
        values, problem = iter(objectives), Problem.pose(*one_weight(20))
        options = TrainingOptions(max_steps=400 * (2 ** len(objectives) - 1)).checked(problem)
        stack = DropoutStack(problem, [Candidate((0.0,))])
        stack.gradient, stack.objective = lambda v, _: 0 * v, lambda _: torch.tensor([next(values)])
        return loop.train(stack, options, loop.Schedule("", 0.1)).converged

    assert converged(5.0, 5.0)
    assert converged(5.0, np.nan, 4.0, 4.0)
    assert not converged(5.0, np.nan, np.nan)
    assert not converged(5.0, 6.0)


@pytest.mark.filterwarnings("ignore:Encountered NaN")
@pytest.mark.parametrize("method", ["dropout", "meanfield"])
def test_a_diverging_loss_is_an_error_not_a_nan(method):
    model = pc.Model([], standardize=False, likelihood={"noise_sd": 1e-30})
    with pytest.raises(pc.InputError, match="diverged"):
        pc.fit(model, one_weight(20)[1], method)


@pytest.mark.parametrize("method", ["dropout", "meanfield"])
def test_torch_fits_leave_the_callers_state_alone(line, method):
    expected = pc.fit(MODEL, line, method, max_steps=20).weights()
    torch.set_default_dtype(torch.float64)
    try:
        before = torch.get_rng_state(), torch.get_num_threads()
        with torch.inference_mode():
            assert pc.fit(MODEL, line, method, max_steps=20).weights().identical(expected)
        assert torch.equal(torch.get_rng_state(), before[0])
        assert (torch.get_num_threads(), torch.get_default_dtype()) == (before[1], torch.float64)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("flushing", [False, True])
def test_training_leaves_subnormal_numbers_as_the_caller_had_them(line, flushing):
    tiny = torch.tensor(1e-40)
    flushing &= torch.set_flush_denormal(flushing)
    try:
        pc.fit(MODEL, line, "dropout", drop_rate=0.1, max_steps=20)
        vanishes = bool(2 * tiny == 0)
    finally:
        torch.set_flush_denormal(False)
    assert vanishes == flushing


def test_a_freely_tuned_noise_is_that_of_new_rows(rng, monkeypatch):
    monkeypatch.setattr(
        "ppl_compare.methods.training.options.WEIGHT_SDS", (12.0,)
    )  # so that it overfits
    x = rng.normal(size=(100, 30))
    data, model = (
        pc.Dataset(x, x[:, 0] + rng.normal(size=100)),
        pc.Model([10], prior={"weight_sd": "learned"}),
    )
    options = {"drop_rate": 0.002, "max_steps": 400, "restarts": 1}
    trained, tuned = (
        pc.fit(model, data, "dropout", tune_freely=on, **options) for on in (False, True)
    )
    assert trained.noise().max() < 0.5 < 1 < tuned.noise().min() < 2.5
    with pytest.raises(pc.InputError, match='are "learned"'):
        pc.fit(pc.Model(), data, "dropout", tune_freely=True)


def test_vi_finds_a_signal_in_the_difference_of_two_nearly_equal_inputs(monkeypatch):
    common, signal, noise = np.random.default_rng(0).normal(size=(3, 1_000))
    data = pc.Dataset(np.c_[common, common + 0.02 * signal], signal + 0.1 * noise)
    model = pc.Model([10], prior={"weight_sd": "learned"})

    def fitted_noise():
        return np.median(pc.fit(model, data, "meanfield", max_steps=2_800).noise())

    # The sd of 1,000 normal draws has a relative standard error of 1/√2000.
    assert fitted_noise() == pytest.approx(0.1, rel=4 / np.sqrt(2_000))
    monkeypatch.setattr(guides, "FLAT", 0)  # with no second start, it calls all of y noise
    assert fitted_noise() > 0.9


def test_vi_keeps_a_flat_fit_of_data_that_have_no_signal(monkeypatch):
    values = np.random.default_rng(0).normal(size=(300, 3))
    data, model = pc.Dataset(values[:, :2], values[:, 2]), pc.Model([4])
    monkeypatch.setattr(guides, "FLAT", np.inf)
    challenged = pc.fit(model, data, "meanfield")
    monkeypatch.setattr(guides, "FLAT", 0)
    assert challenged.record.settings == pc.fit(model, data, "meanfield").record.settings
