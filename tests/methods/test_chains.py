"""How the exact chains warm up, stop and resume."""

import itertools
from dataclasses import replace

import jax
import numpy as np
import pytest

import ppl_compare as pc
from ppl_compare import parallel
from ppl_compare.data.problem import Problem
from ppl_compare.methods import hmc
from ppl_compare.methods.plan import Plan
from ppl_compare.methods.sampling import chains, sampler
from ppl_compare.methods.sampling.density import Density
from ppl_compare.methods.sampling.sampler import WINDOW, Sampler
from ppl_compare.model.namespace import NUMPY

MODEL = pc.Model([3])


@pytest.fixture(scope="module")
def reference(line):
    return pc.fit(MODEL, line, "hmc", draws=100)


def slowly(data, **options):
    """On a machine where every look at the clock takes a second."""
    plan = Plan.of(Problem.pose(MODEL, data), "hmc", 0, {"draws": 100, **options})
    return hmc.fit(plan.problem, 0, plan.options, clock=itertools.count().__next__)


def test_a_slower_machine_with_one_core_gives_the_same_draws(line, reference, monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 1)
    assert slowly(line, budget=1e6).weights().identical(reference.weights())


@pytest.mark.filterwarnings("ignore:HMC needs")
@pytest.mark.parametrize("budget", [1, 100, 400])
def test_a_larger_budget_continues_to_the_same_draws(line, reference, budget):
    short = slowly(line, budget=budget)
    assert short.record.settings["draws"] < 100
    assert not short.converged
    assert "budget" in short.record.status
    longer = slowly(line, budget=1e6, resume=short)
    assert longer.weights().identical(reference.weights())


@pytest.mark.filterwarnings("ignore:HMC needs")
@pytest.mark.usefixtures("a_second_for_each_transition")
def test_a_fit_that_ends_in_warm_up_leaves_out_the_way_from_the_prior(line, reference):
    short = pc.fit(MODEL, line, "hmc", draws=100, budget=2 * WINDOW)
    assert "during warm-up" in short.record.status
    assert short.shape == (4, WINDOW)
    # Annealed draws would make the spread about twice the posterior's.
    spreads = [fit.functions(line.x).std(axis=(0, 1)).mean().item() for fit in (short, reference)]
    assert spreads[0] == pytest.approx(spreads[1], rel=4 / (2 * 4 * WINDOW) ** 0.5)


def test_another_seed_gives_other_draws_and_cannot_resume(line, reference):
    assert not pc.fit(MODEL, line, "hmc", draws=100, seed=1).weights().equals(reference.weights())
    with pytest.raises(pc.InputError, match="another model, data, seed"):
        pc.fit(MODEL, line, "hmc", seed=1, resume=reference)
    with pytest.raises(pc.InputError, match="another model, data, seed"):
        pc.fit(MODEL, pc.Dataset(line.x, line.y + 1), "hmc", resume=reference)


@pytest.fixture
def after_warm_up(monkeypatch):
    """Have `change(state)` applied as each warm-up ends."""
    review = chains._review_warm_up

    def install(change):
        def changed(*arguments):
            return change(state) if (state := review(*arguments)).adaptation.warm else state

        monkeypatch.setattr(chains, "_review_warm_up", changed)

    return install


def with_step(factor):
    return lambda state: replace(
        state, adaptation=replace(state.adaptation, step=factor * state.adaptation.step)
    )


def frozen_chain(state):
    sunk = state.chains[2]._replace(energy=state.chains[2].energy - np.float32(100))
    return replace(state, chains=(*state.chains[:2], sunk, state.chains[3]))


def test_a_step_that_is_too_long_is_halved_and_then_shrunk_and_no_draw_is_lost(
    line, reference, after_warm_up
):
    after_warm_up(with_step(4))
    posterior = pc.fit(MODEL, line, "hmc", draws=200)
    stats = posterior.groups["sample_stats"]
    assert posterior.record.settings["warm_up"] == reference.record.settings["warm_up"]
    assert (stats["halvings"] > 0).mean() > 0.5
    assert not stats["diverging"].any()
    assert stats["step_size"][0, -1] == pytest.approx(chains.SHRINK * stats["step_size"][0, 0])


def test_a_funnel_is_sampled_as_importance_sampling_finds_it(rng, after_warm_up, monkeypatch):
    """Three rows leave the noise free to be tiny, where the usual step diverges."""
    model, data = pc.Model([], standardize=False), pc.Dataset([[-1], [0], [1]], [-1, 0.1, 1.1])
    problem = Problem.pose(model, data)
    z = np.c_[rng.normal(size=(3_000_000, 2)), np.log(np.abs(rng.normal(size=3_000_000)))]
    fit = problem.bound.log_likelihood(
        NUMPY, problem.bound.parameters(NUMPY, z), problem.x, problem.y
    )
    weights = np.exp(fit.sum(axis=1))
    cut = np.log(0.05)
    expected = np.average(z[:, 2] < cut, weights=weights)

    def errors():
        neck = np.log(pc.fit(model, data, "hmc", draws=1_000, chains=12).draws["noise_sd"]) < cut
        shares = neck.mean(axis=(1, 2))
        return abs(shares.mean() - expected) / max(shares.std(ddof=1) / 12**0.5, 1e-9)

    after_warm_up(lambda state: replace(state, adaptation=replace(state.adaptation, step=0.12)))
    monkeypatch.setattr(chains, "SHRINK", 1.0)
    assert errors() < 3.5
    monkeypatch.setattr(sampler, "MOST_HALVINGS", 0)
    assert errors() > 3.5


def test_a_frozen_chain_starts_again_and_all_begin_their_draws_anew(line, reference, after_warm_up):
    after_warm_up(lambda state: state if state.adaptation.restarts else frozen_chain(state))
    posterior = pc.fit(MODEL, line, "hmc", draws=100)
    settings, born = posterior.record.settings, posterior.checkpoint["sampler"]["born"].to_numpy()
    assert (settings["restarts"], posterior.shape) == (1, (4, 100))
    assert born.tolist() == [0, 0, reference.record.settings["warm_up"] + chains.FROZEN, 0]
    assert settings["warm_up"] >= born[2] + chains.MIN_WINDOWS * WINDOW
    assert (np.ptp(posterior.draws["noise_sd"], axis=1) > 0).all()
    assert "A frozen chain was restarted 1 time" in posterior.record.status


def test_a_chain_that_freezes_again_and_again_is_not_offered_more_sampling(line, after_warm_up):
    after_warm_up(frozen_chain)
    status = pc.fit(MODEL, line, "hmc", draws=100).record.status
    assert "Every move was rejected in 1 of the 4 chains" in status
    assert "Raise draws" not in status


def test_a_divergence_at_the_smallest_step_stays_on_the_record(line, after_warm_up, monkeypatch):
    after_warm_up(with_step(20))
    monkeypatch.setattr(sampler, "MOST_HALVINGS", 1)
    fit = pc.fit(MODEL, line, "hmc", draws=20)
    assert fit.certificate.divergences == fit.groups["sample_stats"]["diverging"].sum() > 0


def test_draws_count_as_warm_up_while_the_chains_are_apart(line, monkeypatch):
    advance = chains.advance

    def one_is_late(*arguments):
        if (state := advance(*arguments)).adaptation.warm and state.adaptation.elapsed <= 900:
            state.pieces[-1]["log_likelihood"][0] -= (900 - state.adaptation.elapsed) / 3
        return state

    prompt = pc.fit(MODEL, line, "hmc")
    monkeypatch.setattr(chains, "advance", one_is_late)
    late = pc.fit(MODEL, line, "hmc")
    assert (prompt.converged, late.converged) == (True, True)
    assert late.record.settings["warm_up"] >= prompt.record.settings["warm_up"] + 700


@pytest.fixture
def mover(line):
    return Sampler.of(Density.of(Problem.pose(MODEL, line), jax.devices("cpu")[0]), 0)


def test_a_step_is_a_pure_function_of_its_state(mover):
    start = chains.start(mover, 2)
    before, (first, again) = start.checkpoint(), (chains.advance(mover, start, 3) for _ in range(2))
    assert start.checkpoint().identical(before)
    assert first.checkpoint().identical(again.checkpoint())
    assert not first.checkpoint().equals(before)


def test_trimming_and_thinning_keep_the_draws_that_the_clock_names(mover, monkeypatch):
    monkeypatch.setattr(chains, "KEPT_DRAWS", (30, 30))
    state, every = chains.start(mover, 2), []
    while state.adaptation.draws < 150:
        state = chains.decide(mover, state, mover.density.problem.x)
        for _ in range(WINDOW):
            state = chains.advance(mover, state, 1)
            every += [state.chains[0].log_likelihood] * state.adaptation.warm
        if state.adaptation.warm and (elapsed := state.adaptation.elapsed) in (20, 80):
            state = state.keeping_last(elapsed - (7 if elapsed == 20 else 33))
    assert (state.adaptation.skipped, state.adaptation.thinning) == (40, 8)
    assert state.kept["log_likelihood"][0].tolist() == every[40::8]


def test_long_runs_are_thinned_evenly(line, reference, monkeypatch):
    monkeypatch.setattr(chains, "KEPT_DRAWS", (30, 30))
    thinned = pc.fit(MODEL, line, "hmc", draws=100)
    assert thinned.record.settings["thinning"] == 4
    np.testing.assert_array_equal(thinned.weights()["w0"], reference.weights()["w0"][:, ::4])


@pytest.mark.filterwarnings("error:HMC needs")
def test_a_hopeless_budget_is_reported_before_sampling(line, monkeypatch):
    monkeypatch.setattr(chains, "advance", lambda *_: pytest.fail("sampled first"))
    with pytest.raises(UserWarning, match=r"needs at least .*narrower network.*no reference"):
        pc.fit(MODEL, line, "hmc", budget=1e-3)


def test_weights_have_the_stated_names_and_axes(reference):
    shapes = {name: array.shape for name, array in reference.weights().items()}
    lead = (4, 100)
    assert shapes == {
        "w0": (*lead, 2, 3),
        "b0": (*lead, 3),
        "w1": (*lead, 3, 1),
        "b1": (*lead, 1),
        "noise_sd": (*lead, 1),
    }
    assert reference.functions(np.zeros((5, 2))).sizes == {
        "chain": 4,
        "draw": 100,
        "point": 5,
        "output": 1,
    }


def test_an_uncertified_reference_warns_when_it_predicts(reference):
    with pytest.warns(UserWarning, match="uncertified reference"):
        reference.predict(np.zeros((1, 2)))


def test_hmc_is_the_same_when_the_caller_uses_doubles(line, reference):
    jax.config.update("jax_enable_x64", True)
    try:
        assert pc.fit(MODEL, line, "hmc", draws=100).weights().identical(reference.weights())
    finally:
        jax.config.update("jax_enable_x64", False)
