"""What every sampler shares: the posterior in its coordinates, and where a chain may start."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from ppl_compare.data.problem import Problem
from ppl_compare.errors import notify
from ppl_compare.methods.devices import Device
from ppl_compare.methods.kernels import coordinates, surrogate
from ppl_compare.methods.kernels.surrogate import Target
from ppl_compare.model.namespace import NUMPY

CORNER_STEPS = 3  # a typical pre-activation takes this many steps to cross a rounded corner
CHECK_STEP = 0.02  # sets the corner at which compiled gradients are checked
STEEPEST = 1e4  # a start's energy, as a multiple of that with no weights


@dataclass(frozen=True, eq=False)
class Density:
    problem: Problem
    device: jax.Device
    plain: Target  # in NumPy
    target: Target  # on the device
    first_beta: float  # the inverse temperature at which annealing begins
    rounding: float  # the width of the surrogate's corners, in steps

    @classmethod
    def of(cls, problem: Problem, device: jax.Device) -> Self:
        plain = Target(problem.x, problem.y, coordinates.choose(problem))
        with running_on(device):
            target = jax.device_put(plain)
        signal = max(problem.likelihood.signal(problem.y), 1.0)
        # Whitened coordinates already stand at the posterior; annealing would lead them away.
        beta = min(1.0, 5 / (problem.rows * signal)) if plain.coordinates.root is None else 1.0
        rounding = CORNER_STEPS * problem.network.first_sums_sd(problem.x)
        return cls(problem, device, plain, target, beta, rounding)

    @property
    def whitened(self) -> bool:
        return self.plain.coordinates.root is not None

    def dispersed(self, rng: np.random.Generator) -> np.ndarray:
        """A draw from the prior; or if whitened, with twice the posterior's width."""
        problem, size = self.problem, self.problem.network.size
        z = rng.normal(size=problem.bound.size)
        if self.whitened:
            return (2 * z).astype(np.float32)
        z[size:] = 0.3 * z[size:] + problem.likelihood.start(problem.y)
        return self._tamed(z / self.plain.coordinates.stride).astype(np.float32)

    def _tamed(self, z: np.ndarray) -> np.ndarray:
        """Halve the weights where a wide prior's outputs would overflow an exponential link."""
        problem, size = self.problem, self.problem.network.size
        energy = surrogate.plain(problem.bound, self.plain, 1.0, self.rounding * CHECK_STEP, NUMPY)
        with np.errstate(all="ignore"):
            flat = abs(energy(np.r_[np.zeros(size), z[size:]])) + problem.rows + size
            while np.isfinite(flat) and not energy(z) < STEEPEST * flat:
                z[:size] /= 2
        return z

    def packed(self, z: np.ndarray) -> np.ndarray:
        """In the sampler's coordinates, from a z as a `Joint` takes it."""
        return self.plain.coordinates.pack(self.problem.bound, z, self.problem.x)

    def unpacked(self, z: np.ndarray) -> np.ndarray:
        bound, x = self.problem.bound, self.problem.x
        parts = self.plain.coordinates.unpack(NUMPY, bound, z, lambda w: bound.f(NUMPY, w, x))
        return np.concatenate(parts[:2])

    def named(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """The parameters, from (..., u and then the likelihood's own)."""
        network = self.problem.network
        weights = network.weights(NUMPY, values[..., : network.size])
        return weights | self.problem.likelihood.split(values[..., network.size :])

    def z_of(self, values: np.ndarray) -> np.ndarray:
        """As a `Joint` takes it, from the same."""
        u, own = np.split(values, [self.problem.network.size], axis=-1)
        return np.concatenate([u, np.log(own)], axis=-1)

    def run(self, program: Callable[..., Any], *arguments: Any) -> Any:
        with running_on(self.device):
            return jax.device_get(program(self.target, *arguments))

    def fastest(self, gradient: Callable[[Callable, np.ndarray], np.ndarray]) -> Callable:
        """The LLVM kernels' surrogate where they apply, compile and are right; or the plain one.

        `gradient(surrogate, z)` runs the caller's own compiled program, at `CHECK_STEP`.
        """
        if self.device.platform != "cpu" or not surrogate.has_kernels(self.problem.bound):
            return surrogate.plain
        try:
            if self.is_right(surrogate.compiled, gradient):
                return surrogate.compiled
            fault = "they give another gradient than the plain path"
        except Exception as error:  # LLVM's, or XLA's, of no common kind
            fault = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        notify(f"HMC runs without its compiled kernels, and so more slowly ({fault}).")
        return surrogate.plain

    def is_right(
        self, smoothed: Callable, gradient: Callable[[Callable, np.ndarray], np.ndarray]
    ) -> bool:
        z, corner = self.dispersed(np.random.default_rng(0)), self.rounding * CHECK_STEP
        found = gradient(smoothed, z)
        return surrogate.is_gradient(found, z.astype(float), self.problem.bound, self.plain, corner)


def jax_device(device: Device) -> jax.Device:
    try:
        return jax.devices(device.kind)[device.index]
    except (RuntimeError, IndexError):
        raise device.missing("JAX", 'its CUDA build (pip install "jax[cuda12]")') from None


@contextmanager
def running_on(device: jax.Device) -> Iterator[None]:
    """Full single precision and JAX's own defaults, whatever the caller has set."""
    with (
        jax.default_device(device),
        jax.enable_x64(False),
        jax.default_matmul_precision("highest"),  # a GPU would otherwise round products
        jax.threefry_partitionable(True),
        jax.default_prng_impl("threefry2x32"),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.debug_nans(False),  # a divergent trajectory is simply rejected
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
    ):
        yield
