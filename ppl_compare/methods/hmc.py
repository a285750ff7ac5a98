"""Hamiltonian Monte Carlo, run until it is certified as a reference or its budget ends."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from ppl_compare import progress
from ppl_compare.data.probes import make_probes, read_probes
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, notify, require_count, require_positive
from ppl_compare.methods.devices import Device
from ppl_compare.methods.sampling import forecast
from ppl_compare.methods.sampling.chains import MIN_WINDOWS, STATISTICS, WINDOW, Chains, settled
from ppl_compare.methods.sampling.model import jax_device
from ppl_compare.methods.sampling.reach import duration
from ppl_compare.parallel import one_blas_thread
from ppl_compare.posterior import arviz_api
from ppl_compare.posterior.certificate import Certificate, certify, shortfall
from ppl_compare.posterior.floor import TOLERANCE
from ppl_compare.posterior.monitor import monitored
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.start import start_of
from ppl_compare.posterior.weights import WeightPosterior

REVISION = 2
FIRST_CHECK, FIRST_CHECK_WHEN_CHEAP, CHECK_GROWTH = 300, 1_000, 1.15  # draws a chain
CHEAP = 2e6  # steps × rows × parameters in one draw
KEPT_WHILE_APART = 0.25  # of the draws, while some chain may still be on its way
CHECKPOINT_SECONDS = 30
MOST_CHAINS = 1_000
WORTH_TELLING = 5  # seconds


@dataclass(frozen=True)
class Options:
    budget: float = 600  # seconds, those of a resumed fit included
    chains: int = 4
    draws: int | None = None  # stop at this many a chain, certified or not
    probes: Any = None  # where to diagnose: a table of inputs, or one for each region
    resume: Posterior | None = None  # an earlier fit of the same model, data and seed
    device: str = "cpu"
    tolerance: float = TOLERANCE  # the floor must be below it

    def checked(self, problem: Problem) -> "Options":
        if self.resume is not None and "sampler" not in getattr(self.resume, "groups", ()):
            raise InputError("resume takes the Posterior of an earlier hmc fit.")
        jax_device(device := Device.parse(self.device))
        return replace(
            self,
            device=str(device),
            budget=require_positive("budget", self.budget, " of seconds"),
            tolerance=require_positive("tolerance", self.tolerance),
            chains=require_count("chains", self.chains, 2, MOST_CHAINS),
            draws=None if self.draws is None else require_count("draws", self.draws),
            probes=None if self.probes is None else read_probes(problem.encoding, self.probes),
        )


@one_blas_thread()  # rounding, and so the draws, would depend on the caller's threads
def fit(
    problem: Problem,
    seed: int,
    options: Options,
    checkpoint: Callable[[Posterior], None] | None = None,
) -> Posterior:
    """`checkpoint` is handed, now and then, a posterior from which the fit can be resumed."""
    arviz_api.load()  # if it cannot, that is known before any sampling
    run = _Run(problem, seed, options)
    chains, saved = run.chains, time.monotonic()
    certificate, batch = None, 1
    with progress.bar("hmc") as bar:
        bar.update(0, 1, "compiling")
        pace = forecast.least_pace(chains)
        if run.can_finish(pace) and (least := pace * run.fewest_left()) >= WORTH_TELLING:
            progress.notice(f"hmc: this will take at least {duration(least)}.")
        while not (chains.shared.iteration and (certificate := run.stop_here())):
            chains.decide()
            began, before = time.monotonic(), chains.shared.iteration
            chains.advance(min(batch, run.draws_allowed()))
            pace = (time.monotonic() - began) / (chains.shared.iteration - before)
            # Short enough to keep to the budget. While annealing, each transition is slower.
            batch = math.ceil(0.5 / pace) if chains.shared.iteration >= WINDOW else 2
            if (
                chains.shared.iteration == 2 * WINDOW
            ):  # the steps are now about as long as they stay
                run.can_finish(0.5 * pace)  # the last trajectory may have been a long one
            spent, (left, status) = run.seconds(), run.outlook()
            bar.update(spent, min(options.budget, spent + left * pace), status)
            if checkpoint and time.monotonic() - saved > CHECKPOINT_SECONDS:
                checkpoint(run.posterior(None))
                saved = time.monotonic()
    return run.posterior(certificate)


@one_blas_thread()
def least_seconds(problem: Problem, seed: int, options: Options) -> float:
    """For chains that mix at once. What this compiles is kept for the fit."""
    run = _Run(problem, seed, options)
    return forecast.least_pace(run.chains) * run.fewest_left()


def can_go_on(stored: Posterior, options: Options) -> bool:
    record = stored.record
    if record.certificate is None:  # a checkpoint
        return True
    finished = record.converged or record.settings["draws"] == options.draws
    hopeless = forecast.dead_end(record.certificate, record.settings["thinning"])
    return not (finished or hopeless) and record.seconds < options.budget


class _Run:
    """The chains, and the rule for when they stop."""

    def __init__(self, problem: Problem, seed: int, options: Options) -> None:
        self.problem, self.seed, self.options = problem, seed, options
        self.began = time.monotonic()
        own = make_probes(problem.encoding, problem.data.x, None, seed)
        self.probes = options.probes or own
        watched = problem.encoding.encode_x(np.concatenate([x[:30] for x in own.values()]))
        device = jax_device(Device.parse(options.device))
        self.chains = Chains(problem, watched, options.chains, seed, device)
        self.warned = False
        self.expected = 0.0  # draws a chain that the last check suggests
        if (earlier := options.resume) is not None:
            state = earlier.groups["sampler"]
            if state.attrs.get("revision") != REVISION:
                raise InputError(
                    "The fit to resume was made by another version of the sampler; start afresh."
                )
            stated = (state.attrs["problem"], earlier.record.seed, earlier.shape[0])
            if stated != (problem.fingerprint, seed, options.chains):
                raise InputError(
                    "The fit to resume has another model, data, seed or number of chains; "
                    "give the same ones, or start afresh."
                )
            stats = {str(name): v.to_numpy() for name, v in earlier.groups["sample_stats"].items()}
            stats.setdefault("energy", np.nan * stats["log_likelihood"])  # 0.1.0 kept none
            self.chains.restore(state, {**earlier.draws, **stats})
            self.began -= earlier.record.seconds

    def seconds(self) -> float:
        return time.monotonic() - self.began

    def draws_allowed(self) -> int:
        shared, most = self.chains.shared, self.options.draws
        return most - shared.draws if shared.warm and most else WINDOW

    def stop_here(self) -> Certificate | None:
        """The certificate, if sampling is over."""
        shared = self.chains.shared
        if self.seconds() >= self.options.budget or self.draws_allowed() <= 0 or self._too_late():
            self.chains.forget_the_start()
            return self._certify(*self._monitored())
        due = shared.warm and shared.elapsed == self._next_check()
        if not due or shared.divergences or self.options.draws:
            return None
        values, names = self._monitored()
        start = start_of(values, shared.thinning)
        # A mode that a chain has left stays among the draws, as evidence against the certificate.
        if not start.is_mode:
            if not settled(self.chains.kept["log_likelihood"]):
                kept = max(FIRST_CHECK, math.ceil(KEPT_WHILE_APART * shared.elapsed))
                self.chains.keep_last(kept)
                return None
            if start.draws:
                dropped = min(2 * start.draws * shared.thinning, shared.draws // 2)
                self.chains.keep_last(shared.draws - dropped)
                return None
            self.expected = shared.skipped + shared.draws * (factor := shortfall(values))
            if factor > 1:
                return None
        certificate = self._certify(values, names)
        over = certificate.certified or forecast.dead_end(certificate, shared.thinning)
        return certificate if over else None

    def can_finish(self, pace: float) -> bool:
        """Whether the budget has room at `pace` seconds a transition. If not, say so once."""
        needed, spent, budget = pace * self.fewest_left(), self.seconds(), self.options.budget
        if needed > max(budget - spent, 0) and not self.warned:
            self.warned = True
            notify(forecast.too_slow(self.problem, needed, spent, budget))
        return not self.warned

    def fewest_left(self) -> int:
        return max(
            0,
            WINDOW * MIN_WINDOWS
            + (self.options.draws or FIRST_CHECK)
            - self.chains.shared.iteration,
        )

    def outlook(self) -> tuple[float, str]:
        """About how many transitions are left, and a line that says where the chains are."""
        shared = self.chains.shared
        goal = self.options.draws or self._next_check()
        if not shared.warm:
            again = " again" if shared.restarts else ""
            return max(WINDOW * MIN_WINDOWS - shared.elapsed, WINDOW) + goal, f"warming up{again}"
        return max(goal, self.expected) - shared.elapsed, f"{shared.draws} draws a chain"

    def posterior(self, certificate: Certificate | None) -> Posterior:
        chains, shared = self.chains, self.chains.shared
        dims = ("chain", "draw")
        stats = xr.Dataset({name: (dims, chains.kept[name]) for name in STATISTICS})
        stats = stats.assign_coords({dim: np.arange(stats.sizes[dim]) for dim in dims})
        settings = {
            "budget": self.options.budget,
            "chains": chains.count,
            "warm_up": shared.iteration - shared.draws,
            "draws": shared.draws,
            "thinning": shared.thinning,
            "restarts_after_divergence": shared.restarts,
            "step_size": float(np.median(stats["step_size"])),
            "trajectory_length": shared.length,
            "acceptance_rate": float(stats["acceptance_rate"].mean()),
        }
        certified = certificate is not None and certificate.certified
        status = self._status(certificate) if certificate else "Sampling was interrupted."
        return WeightPosterior(
            self.problem.bound,
            self.problem.encoding,
            {name: values for name, values in chains.kept.items() if name not in STATISTICS},
            Record("hmc", self.seed, certified, status, settings, certificate, self.seconds()),
            {
                "sample_stats": stats,
                "sampler": chains.checkpoint().assign_attrs(
                    problem=self.problem.fingerprint, revision=REVISION
                ),
            },
        )

    def _too_late(self) -> bool:
        """Whether a divergence would now trade good draws for a warm-up that cannot finish."""
        shared, spent = self.chains.shared, self.seconds()
        if not shared.divergences or shared.elapsed < FIRST_CHECK or shared.elapsed % WINDOW:
            return False
        needed = (WINDOW * MIN_WINDOWS + FIRST_CHECK) * spent / shared.iteration
        return spent + needed > self.options.budget

    def _next_check(self) -> int:
        chains = self.chains
        cheap = chains.steps * self.problem.rows * self.problem.network.size < CHEAP
        reached = chains.shared.elapsed if chains.shared.warm else 0
        counts = _check_counts(FIRST_CHECK_WHEN_CHEAP if cheap else FIRST_CHECK)
        return next(count for count in counts if count >= reached)

    def _monitored(self) -> tuple[np.ndarray, list[str]]:
        kept, problem = self.chains.kept, self.problem
        return monitored(problem.bound, problem.encoding, kept, kept["log_likelihood"], self.probes)

    def _certify(self, values: np.ndarray, names: list[str]) -> Certificate:
        shared = self.chains.shared
        return certify(
            values, names, divergences=shared.divergences, warm=shared.warm,
            thinning=shared.thinning, tolerance=self.options.tolerance,
        )  # fmt: skip

    def _status(self, certificate: Certificate) -> str:
        restarts = self.chains.shared.restarts
        again = (
            f" Warm-up was repeated {restarts} time{'s' * (restarts > 1)} after a divergence, "
            "and the draws before that count as warm-up."
        ) * (restarts > 0)
        if certificate.certified:
            return certificate.status + again
        capped = self.draws_allowed() <= 0
        advice = forecast.advice(self.chains, certificate, self.seconds(), capped)
        return f"{certificate.status}{again} {advice}"


def _check_counts(count: int) -> Iterator[int]:
    while True:
        yield count
        count = WINDOW * math.ceil(CHECK_GROWTH * count / WINDOW)
