"""The reference: exact chains until they are certified, or else a provisional pool of many."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl_compare import progress
from ppl_compare.data.probes import Probes, read_probes
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, notify, require_count, require_positive
from ppl_compare.methods.deadline import Clock
from ppl_compare.methods.devices import Device
from ppl_compare.methods.sampling import forecast, stored
from ppl_compare.methods.sampling.challenge import challenged, mode_to_sample
from ppl_compare.methods.sampling.cost import duration
from ppl_compare.methods.sampling.density import Density, jax_device
from ppl_compare.methods.sampling.exact import ExactRun
from ppl_compare.methods.sampling.pool import Pool, PoolState
from ppl_compare.methods.sampling.sampler import WINDOW
from ppl_compare.methods.sampling.search import Mode
from ppl_compare.methods.sampling.stored import REVISION as REVISION
from ppl_compare.parallel import one_blas_thread
from ppl_compare.posterior.export import load_arviz
from ppl_compare.posterior.floor import TOLERANCE
from ppl_compare.posterior.record import Record
from ppl_compare.reference.certificate import MIN_CHAINS, Certificate
from ppl_compare.reference.chains import BEGAN_IN, MISSED, HMCPosterior
from ppl_compare.reference.provisional import KEPT, graded, is_settled

CHECKPOINT_SECONDS = 30
MOST_CHAINS = 1_000
WORTH_TELLING = 5  # seconds
PILOT = 3  # transitions
MOVED = (
    "The chains began in a mode that holds the posterior's mass, which chains from the prior miss."
)
Checkpoint = Callable[[HMCPosterior], None]


@dataclass(frozen=True)
class Options:
    budget: float = 600  # seconds, those of a resumed fit included
    chains: int = 4
    draws: int | None = None  # stop at this many a chain, certified or not, and never pool
    probes: Any = None  # where to diagnose: a table of inputs, or one for each region
    resume: HMCPosterior | None = None  # an earlier fit of the same model, data and seed
    device: str = "cpu"
    tolerance: float = TOLERANCE  # the floor must be below it
    rivals: Sequence[Any] = ()  # each a z, from which the search for missed modes starts too

    def checked(self, problem: Problem) -> "Options":
        if self.resume is not None and not isinstance(self.resume, HMCPosterior):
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
            rivals=[problem.vector(z, "Each of rivals") for z in self.rivals],
        )


@one_blas_thread()  # rounding, and so the draws, would depend on the caller's threads
def fit(
    problem: Problem,
    seed: int,
    options: Options,
    checkpoint: Checkpoint | None = None,
    clock: Clock = time.monotonic,
) -> HMCPosterior:
    """`checkpoint` is handed, now and then, a posterior from which the fit can be resumed."""
    load_arviz()  # if it cannot, that is known before any sampling
    with progress.bar("hmc") as bar:
        bar.update(0, 1, "compiling")
        run = _Run(problem, seed, options, checkpoint, clock)
        earlier = options.resume
        found = earlier if earlier and MISSED in earlier.checkpoint else run.sample(bar)
        while (mode := mode_to_sample(found)) and run.left() > 0:
            progress.notice("hmc: the chains missed a far better mode, and begin again in it.")
            run.begin(mode)
            found = run.sample(bar)
        return found


@one_blas_thread()
def held_against(
    reference: HMCPosterior, probes: Probes, rivals: Sequence[np.ndarray]
) -> HMCPosterior:
    """The same draws, with the grade that they keep after a search from the `rivals`."""
    assert reference.train is not None
    problem = Problem.pose(reference.model, reference.train)
    return challenged(
        reference, Density.of(problem, jax_device(Device.parse("cpu"))), probes, rivals
    )


@one_blas_thread()
def least_seconds(
    problem: Problem, seed: int, options: Options, pools: float = 1, clock: Clock = time.monotonic
) -> float:
    """For exact chains, or for so many of the shortest pool. What it compiles is kept for the fit.

    If the pools do not fit the budget, a few transitions measure the chains' real pace.
    """
    run = _Run(problem, seed, options, None, clock)
    exact, pace, fewest = run.exact, run.pace, run.exact.fewest_left()
    pooled = forecast.POOL_OVERHEAD + pools * (run.pool_seconds - forecast.POOL_OVERHEAD)
    if pools > 1 and pace * fewest <= options.budget < pooled:
        began = clock()
        while exact.state.adaptation.iteration < WINDOW + 2:  # the first are short, for they anneal
            exact.advance(PILOT)
            spent = clock() - began
            least = spent / exact.state.adaptation.iteration * fewest
            if spent > WORTH_TELLING and least > options.budget:  # the pilot alone can take minutes
                return min(least, pooled)
        began = clock()
        exact.advance(PILOT)
        pace = max(pace, (clock() - began) / PILOT)
    return min(pace * fewest, pooled)


def can_go_on(earlier: HMCPosterior, options: Options) -> bool:
    record, certificate = earlier.record, earlier.certificate
    if certificate is None or stored.is_selected(earlier):  # the former is a checkpoint
        return True
    if MISSED in earlier.checkpoint:
        return mode_to_sample(earlier) is not None and options.budget > record.seconds
    unsearched = bool(options.rivals) or not certificate.looked_wider
    if certificate.grade != "none" and unsearched and not earlier.bound.has_one_mode:
        return True
    if certificate.certified:
        return certificate.search_runs is None and not earlier.bound.has_one_mode
    if options.draws:
        return record.settings["draws"] != options.draws and record.seconds < options.budget
    if forecast.dead_end(certificate, record.settings.get("thinning", 1)) and certificate.has_mixed:
        return False
    spent = record.settings["budget"] if "pool" in earlier.checkpoint else record.seconds
    return options.budget > spent


class _Run:
    """How the budget is shared between the exact chains and the pool."""

    pooled: PoolState | None
    known: Certificate | None  # of the exact chains, as they were stored
    exact_seconds: float

    def __init__(
        self,
        problem: Problem,
        seed: int,
        options: Options,
        checkpoint: Checkpoint | None,
        clock: Clock,
    ) -> None:
        self.clock = clock
        self.problem, self.seed, self.options, self.checkpoint = problem, seed, options, checkpoint
        self.began = self.saved = self.clock()
        self.density = Density.of(problem, jax_device(Device.parse(options.device)))
        earlier, self.warned = options.resume, False
        began_in = earlier.checkpoint.get(BEGAN_IN) if earlier else None
        self.begin(None if began_in is None else stored.mode_of(began_in))
        if earlier is not None:
            states = stored.states_of(earlier, problem, seed, options.chains)
            if not stored.is_selected(earlier):
                self.exact.state, self.pooled, self.exact_seconds = states
                self.known = earlier.certificate
                self.began -= earlier.record.seconds
        # The seconds of a transition, at best; and those of the shortest pool.
        self.pace, self.pool_seconds = forecast.least_times(self.exact.sampler, options.chains)

    def begin(self, mode: Mode | None) -> None:
        """With new chains, which start in this mode or else at draws from the prior."""
        options = self.options
        settings = options.chains, options.draws, options.probes, options.tolerance
        self.exact = ExactRun(self.density, self.seed, *settings, mode)
        self.pooled, self.known, self.exact_seconds = None, None, 0.0

    def seconds(self) -> float:
        return self.clock() - self.began

    def left(self) -> float:
        return self.options.budget - self.seconds()

    def can_pool(self) -> bool:
        wanted = not self.options.draws and self.options.chains >= MIN_CHAINS
        return wanted and (self.pooled is not None or self.pool_seconds < self.left())

    def sample(self, bar: progress.Bar) -> HMCPosterior:
        """A reference of any grade, which has been searched for a better mode."""
        certificate = self.sample_exactly(bar)
        if certificate and (certificate.has_mixed or not self.can_pool()):
            found = self._searched(self.of_exact_chains(certificate))
            after = found.certificate
            # A pool can cover modes that are about as good as one another.
            if not (after and after.missed_mode and not after.better_mode and self.can_pool()):
                return found
            certificate = after
        return self._searched(self.sample_pool(bar, certificate))

    def sample_exactly(self, bar: progress.Bar) -> Certificate | None:
        """None if the chains were given up before they could be diagnosed."""
        exact, budget, batch = self.exact, self.options.budget, 1
        known = None if self.options.draws else self.known
        if known and forecast.dead_end(known, 1):
            return known
        if known and known.certified and (found := exact.check(now=True)):
            return found
        if not self._can_finish(self.pace) and self.can_pool():
            return None
        if not self.warned and (least := self.pace * exact.fewest_left()) >= WORTH_TELLING:
            progress.notice(f"hmc: this will take at least {duration(least)}.")
        review = forecast.first_review(budget)
        while True:
            if iteration := exact.state.adaptation.iteration:
                if found := exact.check():
                    return found
                if self.left() <= 0:
                    return exact.certificate()
                if self.seconds() >= review and self.can_pool():
                    needed = exact.likely_left() * self.exact_seconds / iteration
                    if forecast.out_of_reach(needed, self.seconds(), budget, self.pool_seconds):
                        return exact.certificate()
                    review = forecast.next_review(self.seconds(), budget, self.pool_seconds)
            began = self.seconds()
            exact.advance(batch)
            took, reached = self.seconds() - began, exact.state.adaptation.iteration
            self.exact_seconds, pace = self.exact_seconds + took, took / (reached - iteration)
            # Short enough to keep to the budget. While annealing, each transition is slower.
            batch = math.ceil(0.5 / max(pace, 1e-6)) if reached >= WINDOW else 2
            # The steps are now about as long as they stay; the last trajectory may have been long.
            if reached == 2 * WINDOW and not self._can_finish(0.5 * pace) and self.can_pool():
                return exact.certificate()
            left, status = exact.outlook()
            bar.update(self.seconds(), min(budget, self.seconds() + left * pace), status)
            self._save()

    def sample_pool(self, bar: progress.Bar, certificate: Certificate | None) -> HMCPosterior:
        """Until its errors are under the tolerance, or the budget ends."""
        options, pace = self.options, 0.0
        certificate = certificate or forecast.not_tried(options.chains)
        progress.notice("hmc: the certificate is out of reach, so many chains will be pooled.")
        pool = Pool.of(self.density, self.seed)
        state = self.pooled or pool.advance(pool.start(self.exact.sampler.starts))
        while True:
            self.pooled, over = state, self.left() <= pace
            if over or (state.complete and state.drawn % (KEPT // 2) == 0):
                found = graded(self._posterior(), certificate, self.exact.probes, options.tolerance)
                if over or is_settled(found, state.time):
                    return self._posterior(
                        found, found.status + forecast.pool_advice(self.problem, found)
                    )
            began = self.seconds()
            state = pool.advance(state)
            pace = self.seconds() - began
            bar.update(self.seconds(), options.budget, f"pooling {len(state.walkers)} chains")
            self._save()

    def of_exact_chains(self, certificate: Certificate) -> HMCPosterior:
        exact, self.pooled = self.exact, None
        said = [certificate.status, forecast.restarts(exact.state.adaptation.restarts)]
        if not certificate.certified:
            said += [
                forecast.advice(
                    self.problem, exact.state, certificate, self.seconds(), exact.capped
                )
            ]
        return self._posterior(certificate, " ".join(filter(None, said)))

    def _searched(self, found: HMCPosterior) -> HMCPosterior:
        if (rivals := [*self.options.rivals, *self.exact.strays]) or found.grade != "none":
            found = challenged(found, self.density, self.exact.probes, rivals)
        return replace(found, record=replace(found.record, seconds=self.seconds()))

    def _posterior(
        self, certificate: Certificate | None = None, status: str = "Sampling was interrupted."
    ) -> HMCPosterior:
        settings = self.pooled.settings() if self.pooled else self.exact.settings()
        certified = certificate is not None and certificate.certified
        settings = {"budget": self.options.budget, **settings}
        state, mode = self.exact.state, self.exact.mode
        status += f" {MOVED}" * bool(mode)
        record = Record("hmc", self.seed, certified, status, settings, self.seconds())
        found = stored.posterior_of(self.problem, record, state, self.pooled, self.exact_seconds)
        began_in = {BEGAN_IN: stored.of_mode(mode)} if mode else {}
        return replace(found, certificate=certificate, checkpoint={**found.checkpoint, **began_in})

    def _save(self) -> None:
        if self.checkpoint and self.clock() - self.saved > CHECKPOINT_SECONDS:
            self.checkpoint(self._posterior())
            self.saved = self.clock()

    def _can_finish(self, pace: float) -> bool:
        """Whether the budget has room at `pace` seconds a transition. If not, say so once."""
        needed, budget = pace * self.exact.fewest_left(), self.options.budget
        if needed > max(self.left(), 0) and not self.warned:
            self.warned = True
            notify(forecast.too_slow(self.problem, needed, self.seconds(), budget, self.can_pool()))
        return not self.warned
