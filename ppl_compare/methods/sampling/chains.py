"""Several chains in step: their warm-up, their draws, and a state from which they can go on.

Every random number is named by its chain and iteration, and every decision falls at a fixed
iteration. So the draws do not depend on the speed of the machine or on where a run was paused.
"""

import json
import math
from dataclasses import asdict, dataclass

import jax
import numpy as np
import xarray as xr

from ppl_compare.data.problem import Problem
from ppl_compare.errors import notify
from ppl_compare.methods.kernels import coordinates, surrogate
from ppl_compare.methods.kernels.surrogate import Target
from ppl_compare.methods.sampling import transition
from ppl_compare.methods.sampling.model import running_on
from ppl_compare.methods.sampling.transition import Moves, Outcome, Point
from ppl_compare.model.namespace import NUMPY
from ppl_compare.parallel import thread_map
from ppl_compare.posterior import arviz_api
from ppl_compare.posterior.evaluation import Evaluator
from ppl_compare.seeds import generator

WINDOW = 20  # transitions between warm-up decisions; the first window anneals the likelihood
MIN_WINDOWS, MAX_WINDOWS = 3, 25
ACCEPTANCE = (0.75, 0.85, 0.92, 0.96, 0.99)  # the target, raised after each divergence
FIRST_LENGTH, MAX_LENGTH = 2.0, 3.5  # of a trajectory; the prior's own period is 2π
KEPT_DRAWS = (500, 2_000)  # a chain, for the largest networks and the smallest; then it is thinned
MAX_STEPS = 30_000
MAX_PHASE = 1.2  # step × frequency; leapfrog is unstable above 2
STABILITY_SDS = 5  # the frequency may rise this far above its mean, in log sds, and stay stable
CORNER_STEPS = 3  # a typical pre-activation takes this many steps to cross a rounded corner
PROBING_ROUNDS = 8
CHECK_STEP = 0.02  # sets the corner at which the kernels are checked
STATISTICS = (
    "log_likelihood",
    "acceptance_rate",
    "diverging",
    "n_steps",
    "step_size",
    "frequency",
    "energy",
)


@dataclass
class SharedState:
    """The phase, tuning and counts that all the chains have in common."""

    iteration: int = 0
    restarts: int = 0  # how often a divergence has sent them back to warm-up
    phase_start: int = 0  # the iteration at which this warm-up, or sampling, began
    warm: bool = False
    length: float = FIRST_LENGTH
    step: float = math.inf  # fixed once warm; before that, the most that it may be
    thinning: int = 1
    skipped: int = 0  # the first draws of sampling, which have come to count as warm-up
    divergences: int = 0  # since warm-up ended

    @property
    def elapsed(self) -> int:
        return self.iteration - self.phase_start

    @property
    def draws(self) -> int:
        """In each chain, after warm-up and before thinning."""
        return self.elapsed - self.skipped if self.warm else 0


class Chains:
    def __init__(
        self, problem: Problem, watched: np.ndarray, count: int, seed: int, device: jax.Device
    ) -> None:
        """`watched` holds the inputs at which warm-up follows the functions."""
        self.problem, self.watched, self.count, self.seed = problem, watched, count, seed
        network, likelihood, self.device = problem.network, problem.likelihood, device
        target = Target(problem.x, problem.y, coordinates.choose(problem))
        with running_on(device):
            self.target = jax.device_put(target)
        self.capacity = int(np.clip(1e8 // (count * network.size), *KEPT_DRAWS))
        self.shared = SharedState()
        self._pieces: list[dict[str, np.ndarray]] = []

        # Whitened coordinates already stand at the posterior; annealing would lead them away.
        whitened, signal = target.coordinates.root is not None, likelihood.signal(problem.y)
        self.first_beta = 1.0 if whitened else min(1.0, 5 / (problem.rows * max(signal, 1.0)))
        self.speed = network.first_sums_sd(problem.x)

        # Dispersed starts: each chain's own draw from the prior, or twice the posterior's width.
        size = problem.bound.size
        z = np.stack([generator(seed, "start", chain).normal(size=size) for chain in range(count)])
        if whitened:
            z *= 2
        else:
            z[:, network.size :] = 0.3 * z[:, network.size :] + likelihood.start(problem.y)
        if not whitened:
            z /= np.asarray(self.target.coordinates.stride)
        self.state = {
            "z": z.astype(np.float32),
            # The start is not evaluated; with this energy, the first transition replaces it.
            "energy": np.full(count, np.inf, np.float32),
            "log_likelihood": np.zeros(count, np.float32),
            "values": np.zeros(z.shape, np.float32),
            "direction": (z / np.linalg.norm(z, axis=1, keepdims=True)).astype(np.float32),
            "phase": np.full(count, MAX_PHASE),
            "frequency": np.full(count, 100.0),
        }
        self._choose_transitions(target)

    @property
    def kept(self) -> dict[str, np.ndarray]:
        """The weights and statistics of this phase, each (chain, draw, ...)."""
        if len(pieces := self._pieces) > 1:
            pieces[:] = [{n: np.concatenate([p[n] for p in pieces], axis=1) for n in pieces[0]}]
        return pieces[0] if pieces else {}

    @property
    def steps(self) -> float:
        """The mean number of leapfrog steps in a trajectory, as things stand."""
        step = np.median([self._step(chain) for chain in range(self.count)])
        return float(np.clip(self.shared.length / step, 1, MAX_STEPS))

    def advance(self, iterations: int) -> None:
        """Move every chain on, stopping early at the end of a window."""
        shared = self.shared
        iterations = min(iterations, WINDOW - shared.elapsed % WINDOW)
        move = self._sample if shared.warm else self._warm_up
        runs = thread_map(lambda chain: move(chain, iterations), range(self.count))
        new = {name: np.stack([run[name] for run in runs]) for name in runs[0]}
        network, values = self.problem.network, new.pop("values")
        new |= network.weights(NUMPY, values[..., : network.size])
        new |= self.problem.likelihood.split(values[..., network.size :])
        if shared.elapsed == 0:
            self._pieces.clear()
        chosen = slice(-shared.elapsed % shared.thinning, None, shared.thinning)
        self._pieces.append({name: values[:, chosen].copy() for name, values in new.items()})
        shared.iteration += iterations
        shared.divergences += shared.warm * int(new["diverging"].sum())

    def decide(self) -> None:
        """Act on a finished window. Call it before each `advance`."""
        shared = self.shared
        if shared.elapsed == 0 or shared.elapsed % WINDOW:
            return
        if not shared.warm:
            self._review_warm_up()
        elif shared.divergences:
            self.shared = SharedState(
                shared.iteration, shared.restarts + 1, shared.iteration, length=shared.length,
                step=0.8 * shared.step,
            )  # fmt: skip
        elif shared.draws > self.capacity * shared.thinning:
            self._keep_from(shared.skipped, 2 * shared.thinning)

    def keep_last(self, draws: int) -> None:
        """Count all earlier draws as warm-up, in every chain alike."""
        if (skipped := self.shared.elapsed - draws) > self.shared.skipped:
            self._keep_from(skipped, self.shared.thinning)

    def forget_the_start(self) -> None:
        """Drop the earlier half of a first warm-up, which is on its way from the prior."""
        if not (self.shared.warm or self.shared.restarts):
            self._pieces = [self._later_half()]

    def checkpoint(self) -> xr.Dataset:
        """With the kept draws, all that `restore` needs."""
        dims = ("chain", "coordinate")
        variables = {name: (dims[: array.ndim], array.copy()) for name, array in self.state.items()}
        return xr.Dataset(variables, attrs={"clock": json.dumps(asdict(self.shared))})

    def restore(self, checkpoint: xr.Dataset, kept: dict[str, np.ndarray]) -> None:
        self.state = {name: checkpoint[name].to_numpy().copy() for name in self.state}
        self.shared, self._pieces = SharedState(**json.loads(checkpoint.attrs["clock"])), [kept]

    def rehearse(self, steps: int) -> Outcome:
        """A transition of so many tiny steps that changes nothing, to compile or to time."""
        return self._run(0, np.zeros((1, 2)), np.array([steps * 1e-9]), 1e-9)

    def _choose_transitions(self, target: Target) -> None:
        """The LLVM kernels where they apply, if they compile and give the plain gradient."""
        bound = self.problem.bound
        if self.device.platform == "cpu" and surrogate.has_kernels(bound):
            self.transitions = transition.compiled(bound, surrogate.compiled)
            z, corner = self.state["z"][0], CORNER_STEPS * self.speed * CHECK_STEP
            try:
                gradient = self._run(0, np.zeros((0, 2)), np.zeros(1), CHECK_STEP).gradient
                if surrogate.is_gradient(gradient, z.astype(float), bound, target, corner):
                    return
                fault = "they give another gradient than the plain path"
            except Exception as error:  # LLVM's, or XLA's, of no common kind
                fault = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            notify(f"HMC runs without its compiled kernels, and so more slowly ({fault}).")
        self.transitions = transition.compiled(bound, surrogate.plain)

    def _keep_from(self, skipped: int, thinning: int) -> None:
        """The kept draws are those at multiples of the thinning, from `skipped` on."""
        shared = self.shared
        skipped = thinning * math.ceil(skipped / thinning)
        first, stride = (skipped - shared.skipped) // shared.thinning, thinning // shared.thinning
        self._pieces = [{name: values[:, first::stride] for name, values in self.kept.items()}]
        shared.skipped, shared.thinning = skipped, thinning

    def _later_half(self) -> dict[str, np.ndarray]:
        count = math.ceil(self.shared.elapsed / 2)
        return {name: values[:, -count:] for name, values in self.kept.items()}

    def _step(self, chain: int) -> float:
        if self.shared.warm:
            return self.shared.step
        return min(self.shared.step, self.state["phase"][chain] / self.state["frequency"][chain])

    def _beta(self, iteration: int) -> float:
        return self.first_beta ** max(0.0, 1 - (iteration + 1) / WINDOW)

    def _run(
        self,
        chain: int,
        seeds: np.ndarray,
        lengths: np.ndarray,
        step: float,
        beta: float = 1.0,
        probing: int = 0,
    ) -> Outcome:
        moves = Moves(
            np.int32(len(seeds)),
            np.resize(seeds, (WINDOW, 2)).astype(np.uint32),
            np.resize(lengths, WINDOW).astype(np.float32),
            np.float32(step),
            np.float32(CORNER_STEPS * self.speed * step),
            np.float32(beta),
            np.int32(probing),
        )
        point = Point(*(self.state[name][chain] for name in Point._fields))
        with running_on(self.device):
            return jax.device_get(
                self.transitions(self.target, point, self.state["direction"][chain], moves)
            )

    def _move(
        self, chain: int, iteration: int, count: int, beta: float = 1.0, probing: int = 0
    ) -> Outcome:
        window, first = divmod(iteration, WINDOW)
        seeds = generator(self.seed, "move", chain, window).integers(2**32, size=(WINDOW, 2))
        # Jitter keeps a trajectory from returning to where it began. Chains share it, so that
        # they finish together.
        jitter = generator(self.seed, "jitter", window).uniform(0.5, 1.5, WINDOW)
        step, part = self._step(chain), slice(first, first + count)
        lengths = jitter[part] * min(self.shared.length, MAX_STEPS * step)
        outcome = self._run(chain, seeds[part], lengths, step, beta, probing)
        for name, value in outcome.point._asdict().items():
            self.state[name][chain] = value
        return outcome

    def _statistics(self, chain: int, outcome: Outcome, count: int) -> dict[str, np.ndarray]:
        phase, frequency = self.state["phase"][chain], self.state["frequency"][chain]
        return {
            **{name: values[:count] for name, values in outcome.draws._asdict().items()},
            "step_size": np.full(
                count, self.shared.step if self.shared.warm else phase / frequency
            ),
            "frequency": np.full(count, frequency),
        }

    def _sample(self, chain: int, count: int) -> dict[str, np.ndarray]:
        return self._statistics(chain, self._move(chain, self.shared.iteration, count), count)

    def _warm_up(self, chain: int, count: int) -> dict[str, np.ndarray]:
        state, rows = self.state, []
        for iteration in range(self.shared.iteration, self.shared.iteration + count):
            beta = self._beta(iteration)
            if rise := beta - self._beta(iteration - 1):
                state["energy"][chain] -= rise * state["log_likelihood"][chain]
            outcome = self._move(chain, iteration, 1, beta, PROBING_ROUNDS)
            self._adapt(chain, outcome)
            rows.append(self._statistics(chain, outcome, 1))
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    def _adapt(self, chain: int, outcome: Outcome) -> None:
        """The step follows the fastest oscillation at once, and the acceptance rate slowly."""
        state, wanted = self.state, ACCEPTANCE[min(self.shared.restarts, len(ACCEPTANCE) - 1)]
        accepted = float(outcome.draws.acceptance_rate[0])
        phase = state["phase"][chain] * math.exp(0.3 * (accepted - wanted))
        state["phase"][chain] = min(phase, MAX_PHASE)
        state["direction"][chain] = outcome.direction
        found = float(outcome.frequency)
        state["frequency"][chain] = (
            max(found, 1.0) if found < math.inf else 10 * state["frequency"][chain]
        )

    def _review_warm_up(self) -> None:
        shared, bound = self.shared, self.problem.bound
        if shared.iteration <= WINDOW:
            return
        latest = {name: values[:, -WINDOW:] for name, values in self.kept.items()}
        f = bound.likelihood.judged(Evaluator.of(bound, latest)(self.watched)).reshape(
            self.count, WINDOW, -1
        )
        if shared.length < MAX_LENGTH and _persistence(f) > 0.55:
            shared.length = min(1.75 * shared.length, MAX_LENGTH)
            return
        recent = self._later_half()
        windows = MIN_WINDOWS if settled(recent["log_likelihood"]) else MAX_WINDOWS
        if shared.elapsed < WINDOW * windows:
            return
        frequency = np.log(recent["frequency"])
        stable = 2 / np.exp(frequency.mean() + STABILITY_SDS * frequency.std())
        accepted = np.exp(np.log(recent["step_size"]).mean())
        shared.step = float(min(shared.step, stable, accepted))
        shared.warm, shared.phase_start = True, shared.iteration


def settled(log_likelihood: np.ndarray) -> bool:
    """Whether the chains (chain, draw) have come to fit the data equally well."""
    return len(log_likelihood) < 2 or arviz_api.rank_rhat(log_likelihood[..., None])[0] < 1.1


def _persistence(f: np.ndarray) -> float:
    """The lag-one autocorrelation of the slower quantities of (chain, draw, quantity)."""
    variance = f.var(axis=(0, 1))
    jumps = (np.diff(f, axis=1) ** 2).mean(axis=(0, 1))[variance > 0]
    return float(np.quantile(1 - jumps / (2 * variance[variance > 0]), 0.9)) if len(jumps) else 0.0
