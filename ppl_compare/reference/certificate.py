"""Whether a set of chains has earned the name of reference."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from ppl_compare.errors import listed
from ppl_compare.posterior.floor import TOLERANCE, floor
from ppl_compare.reference import diagnostics
from ppl_compare.reference.diagnostics import screened, start_of
from ppl_compare.reference.monitor import Quantity, places_of

MIN_CHAINS = 4
MIN_DRAWS = 8  # below this, split R-hat and ESS mean nothing
RHAT_MOST, SHARE_ALLOWED, RHAT_ALL = 1.01, 0.05, 1.05
MIN_ESS = 400
CONFIRMED = 8  # of the worst quantities by each measure
MOST_DIAGNOSED = 300  # quantities, of another sampler's chains


@dataclass(frozen=True)
class Certificate:
    """Diagnostics over the monitored quantities; None where one could not be computed."""

    certified: bool
    failures: Mapping[str, str]  # by the code of each test that failed, what it found
    chains: int
    draws: int
    quantities: int
    divergences: int | None  # None if another sampler did not say
    rhat_95: float | None = None
    rhat_max: float | None = None
    ess_bulk_min: float | None = None
    ess_tail_min: float | None = None
    worst: tuple[str, ...] = ()  # the names of the slowest quantities, slowest first
    tolerance: float | None = None  # None in a stored certificate that took no floor
    floor: float | None = None  # the largest, over the regions and the judged functions
    start: int = 0  # how many of a chain's first draws lie where no chain goes later
    left_mode: bool = False  # whether it stayed there for a time, rather than drifting in
    search_runs: int | None = None  # that looked for other modes; None if there was no search
    missed_mode: bool = False
    better_mode: float | None = None  # the nats by which a missed mode fits the data better
    looked_wider: bool = False  # than the prior, if the fit called for it; formats 1 and 2 did not
    provisional: bool = False  # the draws are those of a pool, which the rest describe
    drift_max: float | None = None
    nested_rhat: float | None = None  # the 95th percentile
    noise_fall: float | None = None

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        own: Any = {key: tuple(v) if isinstance(v, list) else v for key, v in stored.items()}
        return cls(**own)

    @classmethod
    def failing(cls, code: str, found: str, chains: int, draws: int = 0) -> Self:
        """For chains that were not diagnosed."""
        return cls(False, {code: found}, chains, draws, 0, 0)

    @property
    def grade(self) -> str:
        return "certified" if self.certified else "provisional" if self.provisional else "none"

    @property
    def has_mixed(self) -> bool:
        """Whether the chains lack at most the draws for a floor under the tolerance."""
        return not self.provisional and self.failures.keys() <= {"floor"}

    def having_missed(self, missed: bool, better: float | None = None) -> Self:
        """After a search for other modes. One that fits far `better` leaves no grade at all."""
        if not missed:
            return self
        failure = "the search found a mode that no chain visits"
        if better is not None:
            failure = f"the chains miss a mode whose log-likelihood is higher by {better:,.0f}"
        return replace(
            self,
            certified=False,
            provisional=self.provisional and better is None,
            failures={**self.failures, "missed_mode": failure},
            missed_mode=True,
            better_mode=better,
        )

    @property
    def status(self) -> str:
        if self.provisional:
            falling = (
                f" The noise is still falling, by {self.noise_fall:.1%} as the chains doubled in "
                "length, and the drift allows for more."
            )
            return (
                f"Provisional: {self.chains} unadjusted chains are pooled, with a floor of "
                f"{self.floor:.2f}, a drift of {self.drift_max:.2f} and a nested R-hat of "
                f"{self.nested_rhat:.2f}. It can show that a method is unfaithful, but never that "
                f"one is faithful.{falling * bool(self.noise_fall)}"
            )
        if not self.certified:
            return f"Uncertified: {'; '.join(self.failures.values())}."
        ending = ". Divergences were not given." if self.divergences is None else ", no divergence."
        return (
            f"Certified on {self.quantities} quantities: R-hat at most {self.rhat_max:.3f}, "
            f"bulk ESS at least {self.ess_bulk_min:.0f}, "
            f"tail ESS at least {self.ess_tail_min:.0f}{ending}"
        )


def certify(
    values: np.ndarray,
    names: Sequence[Quantity],
    *,
    divergences: int | None = 0,
    warm: bool = True,
    thinning: int = 1,
    tolerance: float = TOLERANCE,
) -> Certificate:
    """Judge `values` (chain, draw, quantity). `warm` is false for draws taken during warm-up."""
    chains, draws, quantities = values.shape
    failures = {}
    if not warm:
        failures["warm_up"] = "the budget ended during warm-up"
    if chains < MIN_CHAINS:
        failures["chains"] = f"there are {chains} chains, and {MIN_CHAINS} are needed"
    if divergences:
        failures["divergences"] = f"{divergences} of the transitions after warm-up diverged"
    if fault := _undefined(values, names):
        failures["undefined"] = fault
        return Certificate(
            False, failures, chains, draws, quantities, divergences, tolerance=tolerance
        )

    rhat, bulk, tail = _diagnostics(values)
    if (high := int((rhat > RHAT_MOST).sum())) > SHARE_ALLOWED * quantities:
        places = Counter(each.place for each in compress(names, rhat > RHAT_MOST))
        where = listed((f"{place}: {count}" for place, count in places.most_common()), most=6)
        failures["rhat_95"] = (
            f"R-hat is above {RHAT_MOST} for {high} of {quantities} quantities, "
            f"where {SHARE_ALLOWED:.0%} may be ({where})"
        )
    if rhat.max() > RHAT_ALL:
        failures["rhat_max"] = (
            f"R-hat is {rhat.max():.3f} for {names[rhat.argmax()]}, above {RHAT_ALL}"
        )
    for kind, ess in (("bulk", bulk), ("tail", tail)):
        if ess.min() < MIN_ESS:
            failures[f"ess_{kind}"] = (
                f"{kind} ESS is {math.floor(ess.min())} for {names[ess.argmin()]}, below {MIN_ESS}"
            )
    start = start_of(values, thinning)
    if start.draws:
        stay = "at a mode to which" if start.is_mode else "far out, where"
        failures["start"] = (
            f"a chain spends its first {start.draws} of {draws} draws {stay} no chain returns"
        )
    floors = [(floor(values[..., own]), place) for place, own in places_of(names).items()]
    highest, place = max(floors, default=(None, ""))
    if highest is not None and not highest < tolerance:
        failures["floor"] = (
            f"the floor is {highest:.3f} for {place}, not below the tolerance of {tolerance:g}"
        )
    extremes = np.quantile(rhat, 0.95, method="inverted_cdf"), rhat.max(), bulk.min(), tail.min()
    rhat_95, rhat_max, bulk_min, tail_min = (float(x) if x < math.inf else None for x in extremes)
    worst = tuple(str(names[index]) for index in np.argsort(bulk, kind="stable")[:5])
    return Certificate(
        not failures, failures, chains, draws, quantities, divergences,
        rhat_95, rhat_max, bulk_min, tail_min, worst, tolerance, highest, *start,
    )  # fmt: skip


def shortfall(values: np.ndarray) -> float:
    """Roughly how many times longer the chains must be; above 1, `certify` is sure to fail.

    Only the quantities whose chain means disagree most are diagnosed, at a tenth of the cost.
    """
    if _undefined(values, [""] * values.shape[2]):
        return math.inf
    allowed = math.floor(SHARE_ALLOWED * values.shape[2])
    half = values.shape[1] // 2
    means = np.concatenate([values[:, :half].mean(axis=1), values[:, half:].mean(axis=1)])
    disagreement = means.var(axis=0) / values.var(axis=(0, 1))
    suspects = values[..., np.argsort(-disagreement)[: 2 * allowed + 1]]
    rhat, bulk, _ = screened(suspects)
    rhat = np.sort(rhat)[::-1]
    ratios = (
        (rhat[allowed] - 1) / (RHAT_MOST - 1),
        (rhat[0] - 1) / (RHAT_ALL - 1),
        MIN_ESS / bulk.min(),
    )
    return float(np.nan_to_num(ratios, nan=math.inf, posinf=math.inf).max())


def mixing_fault(values: np.ndarray, subject: str) -> str | None:
    """Whether another sampler's chains (chain, draw, ...) disagree, or a single one drifts."""
    values = values.reshape(*values.shape[:2], -1)
    values = values[..., np.ptp(values, axis=(0, 1)) > 0]
    if len(values) == 1:
        values = values[0, values.shape[1] % 2 :].reshape(2, values.shape[1] // 2, values.shape[2])
    if values.shape[1] < MIN_DRAWS or not values.size:
        return None
    rhat = diagnostics.rank_rhat(values[..., :: math.ceil(values.shape[2] / MOST_DIAGNOSED)])
    if (worst := np.fmax.reduce(rhat)) > RHAT_ALL:
        return (
            f"Its chains have not mixed: R-hat is {min(worst, 99):.2f} on {subject}, above "
            f"{RHAT_ALL}. Sample for longer, or leave the chain axis out if they are no chains."
        )
    return None


def _diagnostics(values: np.ndarray) -> np.ndarray:
    """R-hat, bulk ESS and tail ESS. The worst of each, which decide, are ArviZ's own."""
    found, count = screened(values), math.ceil(SHARE_ALLOWED * values.shape[2]) + CONFIRMED
    for row, sign, unknown, measure, most in (
        (found[0], -1, math.inf, diagnostics.rank_rhat, count),
        (found[1], 1, 0.0, diagnostics.bulk_ess, CONFIRMED),
        (found[2], 1, 0.0, diagnostics.tail_ess, CONFIRMED),
    ):
        worst = np.argsort(sign * np.where(np.isnan(row), unknown, row))[:most]
        row[worst] = measure(values[..., worst])
        row[np.isnan(row)] = unknown
    return found


def _undefined(values: np.ndarray, names: Sequence[object]) -> str | None:
    """Why R-hat and ESS cannot be trusted to notice a fault, if they cannot."""
    if values.shape[1] < MIN_DRAWS or values.shape[0] < 2:
        return f"{values.shape[0]} chains of {values.shape[1]} draws are too few to diagnose"
    if len(bad := np.flatnonzero(~np.isfinite(values).all(axis=(0, 1)))):
        return f"{names[bad[0]]} is not finite in some draws"
    # ArviZ gives a constant chain an ESS of N, and an R-hat of NaN, which no `>` catches.
    if len(bad := np.flatnonzero((np.ptp(values, axis=1) == 0).any(axis=0))):
        return f"{names[bad[0]]} never changes within a chain"
    return None
