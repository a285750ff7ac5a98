"""Each condition of the certificate can fail alone. This file runs under ArviZ 0.23 and 1.x."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import signal
from scipy.special import ndtr
from support import autoregressive, linear, posterior_of

import ppl_compare as pc
from ppl_compare.posterior.export import load_arviz
from ppl_compare.posterior.floor import floor
from ppl_compare.reference import diagnostics
from ppl_compare.reference.certificate import certify, places_of, shortfall
from ppl_compare.reference.copies import copied_chains
from ppl_compare.reference.diagnostics import screened, start_of
from ppl_compare.reference.monitor import Quantity, monitored

NAMES = [Quantity(f"q{index}") for index in range(40)]


@pytest.fixture
def good(rng):
    return rng.normal(size=(4, 1_000, 40))


def failures(values, **options):
    certificate = certify(values, NAMES, **options)
    assert certificate.certified == (not certificate.failures)
    return " ".join(certificate.failures.values())


def test_independent_draws_are_certified(good):
    assert not failures(good)
    assert shortfall(good) < 1


def test_three_chains_are_too_few(good):
    assert "3 chains" in failures(good[:3])


def test_one_divergence_is_too_many(good):
    assert "diverged" in failures(good, divergences=1)


def test_warm_up_draws_do_not_count(good):
    assert "warm-up" in failures(good, warm=False)


def test_a_nan_is_named(good):
    good[2, 5, 7] = np.nan
    assert "q7 is not finite" in failures(good)


def test_a_twentieth_of_the_quantities_may_have_a_high_rhat(good):
    # A wider chain raises the folded R-hat, and leaves the bulk ESS alone.
    good[0, :, :2] *= 1.6
    assert not failures(good)
    assert shortfall(good) <= 1
    good[0, :, 2] *= 1.6
    assert "R-hat is above 1.01 for 3 of 40 quantities" in failures(good)


def test_no_quantity_may_have_a_very_high_rhat(good):
    good[0, :, 9] += 1
    assert "for q9, above 1.05" in failures(good)
    assert certify(good, NAMES).worst[0] == "q9"
    assert shortfall(good) > 1


def test_slow_chains_lack_ess(good, rng):
    good[..., 3] = autoregressive(rng, (4, 1_000), 0.9)
    assert "bulk ESS" in failures(good)


def test_a_sticky_tail_lacks_tail_ess(good):
    good[:, 200:225, 4] = good[:, 700:725, 4] = 3 + 0.01 * good[:, :25, 4]
    assert "tail ESS" in failures(good)


def test_the_floor_of_two_gaussian_halves_is_their_shift(rng):
    values = rng.normal(size=(4, 5_000, 10))
    values[2:] += 1
    # In sds of the mixture. The shift's standard error is √(2 / 100,000).
    assert floor(values) == pytest.approx(1 / np.sqrt(1.25), abs=4.5 * np.sqrt(2e-5))


def test_each_function_in_each_region_needs_a_floor_below_the_tolerance(good):
    names = [Quantity(f"f[{'ab'[i % 2]}]", "train" if i > 3 else "beyond", i) for i in range(40)]
    plain = certify(good, names)
    assert plain.certified
    assert not certify(good, names, tolerance=plain.floor).certified
    good[0, 500:505, [1, 3]] = 15  # too few to move a rank statistic
    (failure,) = certify(good, names).failures.values()
    assert "for f[b] at beyond, not below the tolerance of 0.25" in failure
    assert floor(good) < 0.25


def test_a_targets_name_is_no_region(good):
    names = [Quantity(f"f[melting point {i % 2}]", "train", i) for i in range(38)]
    names += [Quantity(f"noise_sd[melting point {i}]") for i in range(2)]
    assert [*places_of(names)] == ["f[melting point 0] at train", "f[melting point 1] at train"]


COPIES = {
    "the same": lambda one, rng: one,
    "with a little noise": lambda one, rng: one + 0.2 * rng.normal(size=one.shape),
    "shifted in time": lambda one, rng: (
        np.roll(one, 137, axis=0) + 0.1 * rng.normal(size=one.shape)
    ),
    "mirrored": lambda one, rng: -one,
    "shuffled": lambda one, rng: rng.permutation(one) + 1e-5 * rng.normal(size=one.shape),
    "resampled": lambda one, rng: rng.choice(one, len(one)),
}


@pytest.mark.parametrize("points", [1, 30])
@pytest.mark.parametrize("copy", COPIES)
def test_chains_that_repeat_one_another_are_refused(copy, points, rng):
    chains = autoregressive(rng, (4, 1_000, points), 0.5)
    chains[3] = COPIES[copy](chains[1], rng)
    with pytest.raises(pc.InputError, match="chains 1 and 3 repeat one another"):
        pc.compare_draws(chains, {})


@pytest.mark.parametrize("points", [1, 30])
@pytest.mark.parametrize("distinct", [10, 120, 1_000])
def test_chains_that_were_resampled_from_a_few_draws_are_refused(distinct, points, rng):
    with pytest.raises(pc.InputError, match="repeat"):
        pc.compare_draws(rng.choice(rng.normal(size=(distinct, points)), (4, 1_000)), {})


def test_a_chain_that_repeats_itself_is_refused(good):
    with pytest.raises(pc.InputError, match="chain 0 repeats itself"):
        pc.compare_draws(np.tile(good[:, :250], (1, 4, 1)), {})


@pytest.mark.parametrize("shape", [(4, 12, 1), (4, 100, 2), (8, 1_000, 1), (4, 2_000, 20)])
def test_independent_chains_are_not_taken_for_copies(shape, rng):
    for correlation in (-0.9, -0.5, 0, 0.9, 0.995):
        chains = autoregressive(rng, shape, correlation)
        sticky = chains[:, np.cumsum(rng.random(shape[1]) < 0.3) % shape[1]]
        coarse = chains.astype(np.float16)
        for each in (chains, sticky, chains.round(), chains.round(2), np.exp(3 * chains), coarse):
            assert copied_chains(each) is None


@pytest.mark.parametrize(("draws", "sds"), [(1, 15), (8, 7.5)])
def test_a_start_that_still_shows_bars_a_certificate(good, draws, sds):
    good[2, :draws, 7] = sds  # one draw shows from about 9 sds, and several from about 6.5
    assert failures(good) == (
        f"a chain spends its first {draws} of 1000 draws far out, where no chain returns"
    )


def test_a_stay_at_a_mode_is_told_from_a_way_in_and_from_a_mode_that_is_revisited(good):
    drift = good.copy()
    drift[0, :60, 0] += np.linspace(60, 5, 60)
    assert not start_of(drift).is_mode
    good[0, :30, 0] += 30
    assert (start_of(good), start_of(good, thinning=2)) == ((30, False), (30, True))
    good[3, 800:830, 0] += 30
    assert start_of(good, thinning=2) == (0, False)


@pytest.mark.parametrize(
    ("shape", "most"),
    [(lambda z: z, 0.001), (np.exp, 0.005), (lambda z: np.tan(np.pi * (ndtr(z) - 0.5)), 0.01)],
    ids=["normal", "log-normal", "cauchy"],
)
def test_true_chains_seldom_seem_to_show_a_start(shape, most, rng):
    starts = [start_of(shape(autoregressive(rng, (4, 300, 5), 0.5))) for _ in range(500)]
    assert sum(each.draws > 0 for each in starts) <= 500 * most + 4 * np.sqrt(500 * most)
    assert not any(each.is_mode for each in starts)


def test_ess_is_that_of_the_closed_form(rng):
    ess = diagnostics.bulk_ess(autoregressive(rng, (4, 2_000, 30), 0.5))
    assert ess.mean() == pytest.approx(8_000 / 3, abs=4.5 * ess.std() / np.sqrt(30))


def test_tail_ess_looks_at_the_outer_twentieths(rng):
    draws = autoregressive(rng, (4, 500, 1), 0.7)
    tails = [(draws <= np.quantile(draws, probability)) * 1.0 for probability in (0.05, 0.95)]
    assert diagnostics.tail_ess(draws).item() == pytest.approx(
        min(diagnostics.bulk_ess(tail).item() for tail in tails), rel=0.01
    )


def test_what_is_constant_by_construction_is_exempt(rng):
    posterior = posterior_of(
        linear(1), pc.Dataset([0.0, 1.0], [0.0, 1.0]), {"w0": rng.normal(size=(4, 500, 1, 1))}
    )
    probes = {"train": np.array([[0.0], [1.0]])}
    values, names = monitored(
        posterior.bound, posterior.encoding, posterior.draws, rng.normal(size=(4, 500)), probes
    )
    assert [*map(str, names)] == ["f at train point 1", "the log-likelihood"]
    assert certify(values, names).certified


def test_a_posterior_opens_in_arviz(rng):
    draws = {"w0": rng.normal(3, 1, (4, 200, 2, 1))}
    container = posterior_of(linear(2), pc.Dataset(np.eye(2), [0.5, 1.0]), draws).to_arviz()
    table = load_arviz().summary(container, round_to="none")
    assert table["mean"].tolist() == pytest.approx(draws["w0"].mean(axis=(0, 1)).ravel())


def test_where_arviz_can_make_no_cache_the_error_names_the_fix(tmp_path):
    (tmp_path / "file").touch()
    code = "from ppl_compare.posterior.export import load_arviz; load_arviz().rhat"
    environment = {
        **os.environ,
        "XDG_CACHE_HOME": str(tmp_path / "file/cache"),
        "MPLCONFIGDIR": str(tmp_path),
    }
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    # Only some releases of ArviZ need a cache.
    assert done.returncode == 0 or "set XDG_CACHE_HOME" in done.stderr


@pytest.mark.parametrize("persistence", [-0.3, 0.0, 0.9])
def test_the_screening_agrees_with_arviz(persistence, rng):
    values = signal.lfilter([1], [1, -persistence], rng.standard_t(4, size=(4, 600, 40)), axis=1)
    values[0, :, :5] += 1
    values[1, :, 5:10] *= 3
    rhat, bulk, tail = screened(values)
    np.testing.assert_allclose(rhat, diagnostics.rank_rhat(values), atol=3e-4)
    np.testing.assert_allclose(bulk, diagnostics.bulk_ess(values), rtol=0.1)
    np.testing.assert_allclose(tail, diagnostics.tail_ess(values), rtol=0.1)
