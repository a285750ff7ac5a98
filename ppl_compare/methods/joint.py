"""The log joint density that a registered method is given."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError
from ppl_compare.model.namespace import NUMPY, Array, Namespace


class Joint:
    """A model and its training rows, as a density of one flat vector z of `size` entries.

    z holds the weights in units of their prior sds, any log prior scales, and last any log noise.
    It may be a NumPy, torch or JAX array, with leading axes; results are of the same kind.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.size: int = problem.bound.size
        self.rows: int = problem.rows

    def weights(self, z: Array) -> dict[str, Array]:
        """The named parameters that z stands for, as in `Posterior.weights`."""
        return self._problem.bound.parameters(self._checked(z), z)

    def log_prior(self, z: Array) -> Array:
        """log p(z)."""
        return self._problem.bound.log_prior(self._checked(z), z)

    def log_likelihood(self, z: Array, rows: Any = slice(None)) -> Array:
        """For each of the training rows, or of those at the positions `rows`."""
        problem, xp, weights = self._problem, _namespace(z), self.weights(z)
        positions = np.array(rows) if isinstance(rows, list | tuple | range) else rows
        # Adding z's own zero gives the data z's precision.
        zero = 0 * z.reshape(-1)[:1]
        x, y = (_rows_at(xp, values, positions) + zero for values in (problem.x, problem.y))
        return problem.bound.log_likelihood(xp, weights, x, y)

    def log_density(self, z: Array) -> Array:
        """log p(z, y)."""
        return self.log_prior(z) + self.log_likelihood(z).sum(-1)

    def _checked(self, z: Array) -> Namespace:
        if tuple(getattr(z, "shape", ()))[-1:] != (self.size,):
            raise InputError(f"z must be an array whose last axis has {self.size} entries.")
        return _namespace(z)


def _rows_at(xp: Namespace, values: np.ndarray, positions: Any) -> Array:
    """Only the chosen rows are copied, unless the positions may be traced or on a device."""
    if isinstance(positions, slice | np.ndarray):
        return xp.asarray(np.ascontiguousarray(values[positions]))
    return xp.asarray(values)[positions]


def _namespace(z: Array) -> Namespace:
    library = type(z).__module__.partition(".")[0]
    if library == "torch":
        from ppl_compare.model.torch_namespace import TORCH, tensor

        return replace(TORCH, asarray=lambda values: tensor(values).to(z.device))
    if library in ("jax", "jaxlib"):
        from ppl_compare.model.jax_namespace import JAX

        return JAX
    return NUMPY
