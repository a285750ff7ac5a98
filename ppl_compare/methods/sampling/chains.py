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
from ppl_compare.methods.sampling import coordinates, transition
from ppl_compare.methods.sampling.transition import Move, Outcome, Target
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.network import NOISE
from ppl_compare.parallel import thread_map
from ppl_compare.posterior import arviz_api
from ppl_compare.posterior.evaluation import Evaluator
from ppl_compare.posterior.monitor import latent
from ppl_compare.seeds import generator

WINDOW = 20  # transitions between warm-up decisions; the first window anneals the likelihood
MIN_WINDOWS, MAX_WINDOWS = 3, 25
ACCEPTANCE = (0.75, 0.85, 0.92, 0.96, 0.99)  # the target, raised after each divergence
FIRST_LENGTH, MAX_LENGTH = 2.0, 6.0  # of a trajectory; the prior's own period is 2π
KEPT_DRAWS = (500, 2_000)  # a chain, for the largest networks and the smallest; then it is thinned
MAX_STEPS = 30_000
MAX_PHASE = 1.2  # step × frequency; leapfrog is unstable above 2
STABILITY_SDS = 5  # the frequency may rise this far above its mean, in log sds, and stay stable
CORNER_STEPS = 3  # a typical pre-activation takes this many steps to cross a rounded corner
STATISTICS = ("log_likelihood", "acceptance_rate", "diverging", "n_steps", "step_size", "frequency")


@dataclass
class Clock:
    """Where the chains are. The same for all of them."""

    iteration: int = 0
    restarts: int = 0  # how often a divergence has sent them back to warm-up
    phase_start: int = 0  # the iteration at which this warm-up, or sampling, began
    warm: bool = False
    length: float = FIRST_LENGTH
    step: float = math.inf  # fixed once warm; before that, the most that it may be
    thinning: int = 1
    divergences: int = 0  # since warm-up ended

    @property
    def elapsed(self) -> int:
        return self.iteration - self.phase_start


class Chains:
    def __init__(self, problem: Problem, watched: np.ndarray, count: int, seed: int) -> None:
        """`watched` holds the inputs at which warm-up follows the functions."""
        self.problem, self.watched, self.count, self.seed = problem, watched, count, seed
        network = problem.network
        self.transition = transition.compiled(network)
        self.target = Target(problem.x, problem.y, coordinates.choose(problem))
        with jax.enable_x64(False):
            self.target = jax.device_put(self.target)
        self.capacity = int(np.clip(1e8 // (count * network.size), *KEPT_DRAWS))
        self.clock = Clock()
        self.kept: dict[str, np.ndarray] = {}  # each (chain, draw, ...)

        noise = coordinates.largest_noise(problem)
        signal = 1.0 if network.categorical else float(((problem.y / noise) ** 2).mean())
        # Whitened coordinates already stand at the posterior; annealing would lead them away.
        whitened = self.target.coordinates.root is not None
        self.first_heat = 1.0 if whitened else min(1.0, 5 / (problem.rows * max(signal, 1.0)))
        first = network.parameters["w0"]
        squares = (
            first.sd**2 * np.einsum("ij,ij->", problem.x, problem.x, dtype=float) / problem.rows
        )
        self.speed = math.sqrt(squares + network.model.bias * network.model.prior.bias_sd**2) or 1.0

        # Dispersed starts: each chain's own draw from the prior, or twice the posterior's width.
        size = network.size + network.outputs * network.learns_noise
        z = np.stack([generator(seed, "start", chain).normal(size=size) for chain in range(count)])
        if whitened:
            z *= 2
        elif network.learns_noise:
            z[:, network.size :] = 0.3 * z[:, network.size :] + np.log(noise)
        self.state = {
            "z": z.astype(np.float32),
            "direction": (z / np.linalg.norm(z, axis=1, keepdims=True)).astype(np.float32),
            "phase": np.full(count, MAX_PHASE),
            "frequency": np.full(count, 100.0),
        }

    @property
    def steps(self) -> float:
        """The mean number of leapfrog steps in a trajectory, as things stand."""
        step = np.median([self._step(chain) for chain in range(self.count)])
        return float(np.clip(self.clock.length / step, 1, MAX_STEPS))

    def advance(self, iterations: int) -> None:
        """Move every chain on, stopping early at the end of a window."""
        clock = self.clock
        iterations = min(iterations, WINDOW - clock.elapsed % WINDOW)
        runs = thread_map(lambda chain: self._run(chain, iterations), range(self.count))
        new = {name: np.stack([run[name] for run in runs]) for name in runs[0]}
        new |= self.problem.network.weights(NUMPY, new.pop("u"))
        if clock.elapsed == 0:
            self.kept = {name: values[:, :0] for name, values in new.items()}
        first = -clock.elapsed % clock.thinning
        self.kept = {
            name: np.concatenate([self.kept[name], values[:, first :: clock.thinning]], axis=1)
            for name, values in new.items()
        }
        clock.iteration += iterations
        clock.divergences += clock.warm * int(new["diverging"].sum())

    def decide(self) -> None:
        """Act on a finished window. Call it before each `advance`."""
        clock = self.clock
        if clock.elapsed == 0 or clock.elapsed % WINDOW:
            return
        if not clock.warm:
            self._review_warm_up()
        elif clock.divergences:
            self.clock = Clock(
                clock.iteration, clock.restarts + 1, clock.iteration, length=clock.length,
                step=0.8 * clock.step,
            )  # fmt: skip
        elif clock.elapsed > self.capacity * clock.thinning:
            self.kept = {name: values[:, ::2] for name, values in self.kept.items()}
            clock.thinning *= 2

    def checkpoint(self) -> xr.Dataset:
        """With the kept draws, all that `restore` needs."""
        dims = ("chain", "coordinate")
        variables = {name: (dims[: array.ndim], array.copy()) for name, array in self.state.items()}
        return xr.Dataset(variables, attrs={"clock": json.dumps(asdict(self.clock))})

    def restore(self, checkpoint: xr.Dataset, kept: dict[str, np.ndarray]) -> None:
        self.state = {name: checkpoint[name].to_numpy().copy() for name in self.state}
        self.clock, self.kept = Clock(**json.loads(checkpoint.attrs["clock"])), kept

    def rehearse(self, steps: int) -> Outcome:
        """A transition of so many tiny steps that changes nothing, to compile or to time."""
        return self._transition(0, np.zeros(2, np.uint32), 1e-9, steps * 1e-9, 1.0, 0)

    def _step(self, chain: int) -> float:
        if self.clock.warm:
            return self.clock.step
        return min(self.clock.step, self.state["phase"][chain] / self.state["frequency"][chain])

    def _transition(
        self, chain: int, seed: np.ndarray, step: float, length: float, heat: float, probing: int
    ) -> Outcome:
        corner, single = CORNER_STEPS * self.speed * step, np.float32
        move = Move(
            seed, single(step), single(length), single(corner), single(heat), np.int32(probing)
        )
        z, direction = self.state["z"][chain], self.state["direction"][chain]
        with jax.enable_x64(False):
            return jax.device_get(self.transition(self.target, z, direction, move))

    def _run(self, chain: int, iterations: int) -> dict[str, np.ndarray]:
        clock, state, rows = self.clock, self.state, []
        for iteration in range(clock.iteration, clock.iteration + iterations):
            seed = generator(self.seed, "move", chain, iteration).integers(
                2**32, size=2, dtype=np.uint32
            )
            # Jitter keeps a trajectory from returning to where it began. Chains share it, so
            # that they finish together.
            jitter = generator(self.seed, "jitter", iteration).uniform(0.5, 1.5)
            step = self._step(chain)
            length = jitter * min(clock.length, MAX_STEPS * step)
            heat = self.first_heat ** max(0.0, 1 - (iteration + 1) / WINDOW)
            outcome = self._transition(chain, seed, step, length, heat, 0 if clock.warm else 8)
            state["z"][chain] = outcome.z
            if not clock.warm:
                self._adapt(chain, outcome)
            rows.append(
                {
                    "u": outcome.u,
                    "log_likelihood": outcome.log_likelihood,
                    "acceptance_rate": outcome.acceptance,
                    "diverging": outcome.diverging,
                    "n_steps": outcome.steps,
                    "step_size": state["phase"][chain] / state["frequency"][chain]
                    if not clock.warm
                    else step,
                    "frequency": state["frequency"][chain],
                    **({} if outcome.noise is None else {NOISE: outcome.noise}),
                }
            )
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}

    def _adapt(self, chain: int, outcome: Outcome) -> None:
        """The step follows the fastest oscillation at once, and the acceptance rate slowly."""
        state, wanted = self.state, ACCEPTANCE[min(self.clock.restarts, len(ACCEPTANCE) - 1)]
        phase = state["phase"][chain] * math.exp(0.3 * (float(outcome.acceptance) - wanted))
        state["phase"][chain] = min(phase, MAX_PHASE)
        state["direction"][chain] = outcome.direction
        found = float(outcome.frequency)
        state["frequency"][chain] = (
            max(found, 1.0) if found < math.inf else 10 * state["frequency"][chain]
        )

    def _review_warm_up(self) -> None:
        clock, network = self.clock, self.problem.network
        if clock.iteration <= WINDOW:
            return
        latest = {name: values[:, -WINDOW:] for name, values in self.kept.items()}
        f = latent(network, Evaluator(network, latest)(self.watched)).reshape(
            self.count, WINDOW, -1
        )
        if clock.length < MAX_LENGTH and _persistence(f) > 0.55:
            clock.length = min(1.75 * clock.length, MAX_LENGTH)
            return
        recent = {name: values[:, clock.elapsed // 2 :] for name, values in self.kept.items()}
        fit = recent["log_likelihood"][..., None]
        settled = self.count < 2 or arviz_api.rank_rhat(fit)[0] < 1.1
        if clock.elapsed < WINDOW * (MIN_WINDOWS if settled else MAX_WINDOWS):
            return
        frequency = np.log(recent["frequency"])
        stable = 2 / np.exp(frequency.mean() + STABILITY_SDS * frequency.std())
        accepted = np.exp(np.log(recent["step_size"]).mean())
        clock.step = float(min(clock.step, stable, accepted))
        clock.warm, clock.phase_start = True, clock.iteration


def _persistence(f: np.ndarray) -> float:
    """The lag-one autocorrelation of the slower quantities of (chain, draw, quantity)."""
    variance = f.var(axis=(0, 1))
    jumps = (np.diff(f, axis=1) ** 2).mean(axis=(0, 1))[variance > 0]
    return float(np.quantile(1 - jumps / (2 * variance[variance > 0]), 0.9)) if len(jumps) else 0.0
