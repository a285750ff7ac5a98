"""The provisional reference: when it is made, what it may say, and the search for missed modes."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.methods import hmc
from ppl_compare.methods.sampling import cost, forecast, pool, unadjusted
from ppl_compare.methods.sampling.density import Density
from ppl_compare.methods.sampling.search import Search
from ppl_compare.reference import provisional
from ppl_compare.reference.provisional import KEPT, Pooling

MODEL = pc.Model([3])
pytestmark = pytest.mark.filterwarnings("ignore:HMC needs")


@pytest.fixture(scope="module")
def result(line):
    """The exact chains are given up at once, and the pool runs until it is settled."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forecast, "least_times", lambda *_: (1e9, 0.0))
        return pc.compare(MODEL, line, methods=["hmc"], test_fraction=0.25)


@pytest.fixture(scope="module")
def certified(result):
    fit = pc.fit(MODEL, result.train, "hmc", seed=1)
    assert fit.grade == "certified"
    return fit


def test_a_pool_is_provisional_and_says_so_wherever_a_verdict_is(result, tmp_path, call):
    reference = result.summary["reference"]
    assert (reference["grade"], reference["certified"]) == ("provisional", False)
    assert set(reference["drift"]) == set(result.probes)
    assert result.summary["mixture_test"]["verdict"] == "inconclusive"
    assert "provisional" in repr(result)
    assert "provisional" in result._repr_html_()
    assert "Pool of 32 chains" in result.save(tmp_path).read_text(encoding="utf-8")
    assert "provisional" in (tmp_path / "table.tex").read_text(encoding="utf-8")
    assert "reference is provisional" in call("report", tmp_path)[1]
    stored = pc.load(tmp_path).posteriors["hmc"]
    assert (
        pc.Judge(stored, result.test)(stored)["floor"] == result.summary["methods"]["hmc"]["floor"]
    )
    assert stored.take(chains=[0, 1]).grade == "none"


def test_it_convicts_and_never_acquits(result, certified):
    f, noise = np.concatenate(certified.functions(result.points)), certified.noise()
    true, narrow, off = (
        result.judge(draws, noise_sd=noise).summary["methods"]["yours"]
        for draws in (f, 0.1 * f + 0.9 * f.mean(axis=0), f + 4 * noise.mean())
    )
    assert max(true["distance"].values()) < 0.25
    assert (true["verdict"], true["predictive_verdict"]) == ("inconclusive",) * 2
    assert true["cause"] == "provisional"
    assert (narrow["verdict"], off["predictive_verdict"]) == ("unfaithful",) * 2


def test_a_reference_that_still_drifts_does_not_convict(result, certified):
    reference = result.posteriors["hmc"]
    moved = {**reference.draws, "b1": reference.draws["b1"] + 0.3}
    wrong = replace(reference, draws=moved)
    assert pc.Judge(wrong)(certified)["verdict"] == "inconclusive"
    earlier = reference.groups["earlier"]
    steady = {**wrong.groups, "earlier": earlier.assign(b1=earlier["b1"] + 0.3)}
    assert pc.Judge(replace(wrong, groups=steady))(certified)["verdict"] == "unfaithful"


@pytest.mark.parametrize("fault", ["none", "length", "step", "poor mode", "noise"])
def test_each_error_is_counted(fault, rng):
    pooled = Pooling(rng.permutation(16), noise_fall=0)
    later, earlier = rng.normal(size=(2, 32, KEPT, 5))
    if fault == "length":
        earlier += 1
    if fault == "step":
        later[::2], earlier[::2] = later[::2] + 1, earlier[::2] + 1
    if fault == "poor mode":
        for values in (later, earlier):
            values.reshape(16, -1)[pooled.ranking[8:]] += 1
    if fault == "noise":
        pooled = pooled._replace(noise_fall=1 / provisional.DOUBLINGS)
    expected = {"none": (0, 0), "poor mode": (1, 0)}.get(fault, (0, 1))
    assert pooled.errors(later, earlier, provisional.mean_distance) == pytest.approx(
        expected, abs=0.15
    )


def test_a_noise_that_is_still_falling_is_found(result):
    reference = result.posteriors["hmc"]
    earlier, rows = reference.groups["earlier"], len(result.train)
    worse = earlier.assign(log_likelihood=earlier["log_likelihood"] - 0.2 * rows)
    falling = Pooling.of(replace(reference, groups={**reference.groups, "earlier": worse}))
    assert (Pooling.of(reference).noise_fall, falling.noise_fall) == pytest.approx(
        (0, 0.2), abs=0.02
    )


def test_nested_rhat_is_the_closed_form(rng):
    values = rng.normal(size=(4_000, 2, 50, 1)) + 0.5 * rng.normal(size=(4_000, 1, 1, 1))
    expected = np.sqrt(1 + (0.25 + 1 / 100) / (1 + 1 / 50))
    found = provisional.nested_rhat(values.reshape(8_000, 50, 1))
    assert found == pytest.approx(expected, abs=4 * 0.125 * np.sqrt(2 / 4_000))


@pytest.mark.usefixtures("a_second_for_each_transition")
def test_a_larger_budget_continues_the_pool_and_then_earns_the_certificate(line, monkeypatch):
    monkeypatch.setattr(hmc, "is_settled", lambda *_: False)
    monkeypatch.setattr(cost, "STARTS", 2)
    short, whole = (pc.fit(MODEL, line, "hmc", budget=budget) for budget in (140, 150))
    longer = pc.fit(MODEL, line, "hmc", budget=150, resume=short)
    assert (short.grade, longer.weights().identical(whole.weights())) == ("provisional", True)
    assert [hmc.can_go_on(short, hmc.Options(budget)) for budget in (140, 141)] == [False, True]

    given_up = pc.fit(MODEL, line, "hmc", budget=400)
    assert (given_up.grade, "exact" in given_up.checkpoint) == ("provisional", True)
    resumed, direct = (pc.fit(MODEL, line, "hmc", budget=1e6, resume=r) for r in (given_up, None))
    assert (resumed.grade, resumed.weights().identical(direct.weights())) == ("certified", True)


@pytest.mark.parametrize(
    ("needed", "spent", "given_up"),
    [(400, 60, False), (1_500, 60, False), (3_000, 60, True), (300, 450, True), (1, 540, True)],
)
def test_the_forecast_is_believed_the_more_the_later_it_is(needed, spent, given_up):
    assert forecast.out_of_reach(needed, spent, 600, 10) == given_up


@pytest.mark.parametrize("phase", [1.0, 1.6])
def test_unadjusted_steps_sample_a_gaussian_without_bias(phase, rng):
    """One stiff direction sets the step. Plain leapfrog would widen it by 15% or 67%."""
    x, y = 30 * np.ones((20, 1)), rng.normal(size=20)
    model = pc.Model(
        [], bias=False, standardize=False, prior={"weight_sd": 1.0}, likelihood={"noise_sd": 1.0}
    )
    problem = Problem.pose(model, pc.Dataset(x, y))
    density = Density.of(problem, jax.devices("cpu")[0])
    plain = density.plain._replace(coordinates=replace(density.plain.coordinates, root=None))
    langevin = unadjusted.Langevin.of(replace(density, plain=plain, target=jax.device_put(plain)))
    walker, count = unadjusted.LangevinState.at(np.zeros(1, np.float32), rng), 4_000
    u = langevin.advance([walker], [rng], count, 400, [phase])[1].values[0, 10:, 0]
    assert u.std() == pytest.approx((1 + 20 * 30**2) ** -0.5, rel=4 / np.sqrt(2 * count))


def test_a_chain_moves_alike_alone_and_among_others(line):
    density = Density.of(Problem.pose(MODEL, line), jax.devices("cpu")[0])
    langevin, stretches = unadjusted.Langevin.of(density), unadjusted.ROOM + 3

    def values(seeds, phases):
        rngs = [*map(np.random.default_rng, seeds)]
        walkers = [unadjusted.LangevinState.at(density.dispersed(rng), rng) for rng in rngs]
        return langevin.advance(walkers, rngs, stretches, 5, phases)[1].values

    together = values([0, 1, 2], [1.0, 0.5])
    assert together.shape[:2] == (3, stretches)
    np.testing.assert_equal(together[1:], [values([1], [0.5])[0], values([2], [1.0])[0]])
    assert not np.allclose(together[1], values([1], [1.0])[0])


def test_the_steps_between_draws_double_as_the_kept_draws_pass():
    steps = [np.prod(pool.stretches(draw)) for draw in range(10 * KEPT)]
    assert sum(steps[-KEPT:]) / sum(steps) == pytest.approx(1 / 2, abs=0.005)
    assert sum(steps[-2 * KEPT : -KEPT]) / sum(steps) == pytest.approx(1 / 4, abs=0.005)


@pytest.mark.parametrize("tilt", [0.0, 0.05])
def test_the_search_finds_a_mode_that_all_the_chains_miss_if_it_has_mass(tilt, monkeypatch):
    """One ReLU can fit either arm of a V, and all four chains are started on the same one."""
    model, x = pc.Model([1], likelihood={"noise_sd": 0.15}), np.linspace(-2, 2, 60)
    data = pc.Dataset(x[:, None], np.abs(x) + tilt * x)
    first = pc.fit(model, data, "hmc", draws=200)
    best = [first.groups["sample_stats"]["log_likelihood"].mean("draw").argmax("chain").item()] * 4
    one_arm = replace(
        first,
        draws={name: values[best] for name, values in first.draws.items()},
        groups={**first.groups, "sample_stats": first.groups["sample_stats"].isel(chain=best)},
        checkpoint={"sampler": first.checkpoint["sampler"].isel(chain=best)},
    )

    def certificate():
        return pc.fit(model, data, "hmc", draws=2_000, resume=one_arm).certificate

    if tilt:  # the other arm is then worse by tens of nats
        assert certificate().certified
        return
    assert [*certificate().failures] == ["missed_mode"]
    monkeypatch.setattr(Search, "from_prior", lambda *_: (0, []))
    monkeypatch.setattr(Search, "better_mode", lambda *_: None)
    assert certificate().certified


def test_a_linear_model_with_heavy_tails_is_not_certified_on_a_line_through_its_outliers(rng):
    x = np.r_[rng.normal(size=270), 8 + 0.1 * rng.normal(size=30)]
    y = np.where(np.arange(300) < 270, 2 * x, 0) + 0.2 * rng.normal(size=300)
    fit = pc.fit(pc.Model([], likelihood="student-t"), pc.Dataset(x[:, None], y), "hmc")
    slope = np.diff(fit.functions([[0.0], [1.0]]).mean(("chain", "draw")), axis=0).item()
    assert (fit.grade, slope) == ("certified", pytest.approx(2, abs=4.5 * 0.2 / 270**0.5))


def test_the_search_finds_no_mode_among_many_quantities_that_vary_apart(line):
    """Most true draws are then outside the chains' range in one quantity or another."""
    problem, rng = Problem.pose(pc.Model([3]), line), np.random.default_rng(0)
    place, values = Density.of(problem, jax.devices("cpu")[0]), rng.normal(size=(4, 300, 2_000))

    def missed(shift):
        def monitor(draws):
            found = rng.normal(size=(*draws["log_likelihood"].shape, 2_000))
            return found + shift * (np.arange(2_000) == 7)

        return len(Search(place, 0).from_prior(values, monitor, 400, 10)[1])

    assert not missed(0)
    assert missed(6)


def test_a_stored_reference_is_searched_and_one_that_was_selected_is_sampled_anew(
    certified, result
):
    record, options = certified.record, hmc.Options()
    unsearched = {"certificate": replace(certified.certificate, search_runs=None)}
    selected = {
        "record": replace(record, settings={**record.settings, "restarts_after_divergence": 2})
    }
    assert not hmc.can_go_on(certified, options)
    for old, kept in ((unsearched, True), (selected, False)):
        stored = replace(
            certified, **old, draws={**certified.draws, "b1": certified.draws["b1"] + 1e-4}
        )
        assert hmc.can_go_on(stored, options)
        again = pc.fit(MODEL, result.train, "hmc", seed=1, resume=stored)
        assert again.certificate.search_runs > 0
        assert again.weights().equals((stored if kept else certified).weights())
