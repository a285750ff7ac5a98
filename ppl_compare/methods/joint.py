"""The joint distribution of a model and its rows, for inference of the user's own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ppl_compare.data.dataset import Dataset, require_dataset
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError
from ppl_compare.methods import program
from ppl_compare.model.namespace import NUMPY, Array, Namespace
from ppl_compare.model.spec import Model
from ppl_compare.posterior.posterior import Posterior


class Joint:
    """A model and its training rows, as a density of one flat vector z of `size` entries.

    z holds the weights in units of their prior sds, any log prior scales, and last any log noise.
    It may be a NumPy, torch or JAX array, with leading axes; results are of the same kind.

    Args:
        model: the network, prior and likelihood.
        data: the training rows, such as `result.train`.
    """

    def __init__(self, model: Model, data: Dataset) -> None:
        if not isinstance(model, Model):
            raise InputError(f"model must be a pc.Model, not a {type(model).__name__}.")
        require_dataset("data", data)
        self._problem = Problem.pose(model, data)

    @classmethod
    def _of(cls, problem: Problem) -> Self:
        joint = cls.__new__(cls)
        joint._problem = problem
        return joint

    @property
    def size(self) -> int:
        """The length of z."""
        return self._problem.bound.size

    @property
    def rows(self) -> int:
        """The number of training rows."""
        return self._problem.rows

    def pyro_model(self, x: Any = None, y: Any = None) -> Array:
        """The model in Pyro, with the sites of `Posterior.weights`, and f and y in a plate.

        Args:
            x: inputs in the user's units. With no arguments, the training rows are observed.
            y: their targets. Without them, y is drawn.
        """
        return program.model(program.Language.pyro(), self._problem, x, y)

    def numpyro_model(self, x: Any = None, y: Any = None) -> Array:
        """The model in NumPyro, with the sites and arguments of `pyro_model`."""
        return program.model(program.Language.numpyro(), self._problem, x, y)

    def pyro_guide(self, posterior: Posterior) -> Callable[..., dict[str, Array]]:
        """A mean-field fit of this model to these rows, as a guide for `pyro_model`."""
        problem = self._problem
        if not isinstance(posterior, Posterior) or "guide" not in posterior.groups:
            raise InputError(
                "Only a whole mean-field fit has a guide, and one from 0.1.0 did not store it; "
                'fit with method="meanfield".'
            )
        if posterior.bound != problem.bound or not posterior.was_fitted_to(problem.data):
            raise InputError("That posterior has another model or other rows than this Joint.")
        mean, sd = (posterior.groups["guide"][name].to_numpy() for name in ("mean", "sd"))

        def guide(x: Any = None, y: Any = None) -> dict[str, Array]:
            return program.guide(program.Language.pyro(), problem, mean, sd)

        return guide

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
