"""Methods of inference from outside the package: a function of the log joint, or of a module."""

import inspect
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np

from ppl_compare.data.problem import Problem
from ppl_compare.data.tables.table import as_array
from ppl_compare.errors import InputError
from ppl_compare.methods import user_code
from ppl_compare.methods.joint import Joint
from ppl_compare.methods.sites import of_sites, sites_in
from ppl_compare.posterior.linearised import LinearisedPosterior
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.seeds import derive


@dataclass(frozen=True, eq=False)
class Draws:
    """What a registered method returns in place of bare draws, to say how its fit went.

    Args:
        z: the draws, in any form that the method could return bare.
        converged: if false, the verdict is inconclusive. Chains are diagnosed either way.
        status: a sentence for the report, such as why the fit stopped.
        finite: the draws are all that the method has, as an ensemble's members are.
        linearised_at: one more draw, around which the network is linearised in its weights, as
            for a Laplace approximation.
    """

    z: Any
    _: KW_ONLY
    converged: bool = True
    status: str = ""
    finite: bool = False
    linearised_at: Any = None


@dataclass(frozen=True)
class Options:
    values: Mapping[str, Any]

    def checked(self, problem: Problem) -> Self:
        return self


@dataclass(frozen=True)
class RegisteredMethod:
    name: str
    function: Callable[..., Any]
    stated_revision: int = 1
    pinned_revision: int | str | None = None  # for a worker, which may lack the function's files

    @property
    def is_training_loop(self) -> bool:
        return second_parameter(self.function) == "prior"

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """Its options."""
        every = [*inspect.signature(self.function).parameters.items()]
        return {n: each for n, each in every[2 + self.is_training_loop :] if n != "seed"}

    def known_options(self, given: Iterable[str]) -> list[str]:
        """All that are `given`, if the function takes any keyword."""
        takes_any = any(each.kind is each.VAR_KEYWORD for each in self.parameters.values())
        return list(dict.fromkeys([*(given if takes_any else self.parameters), "device"]))

    @property
    def revision(self) -> int | str:
        """With a hash of the function, so that an edit is not answered by a stored fit."""
        return (
            self.pinned_revision or f"{self.stated_revision} {user_code.fingerprint(self.function)}"
        )

    def options(self, **given: Any) -> Options:
        values = {
            name: value
            for name, value in given.items()
            if name != "device" or name in self.parameters
        }
        blanks, keywords = self._arguments([None] * 3, 0)
        try:
            inspect.signature(self.function).bind(*blanks, **keywords, **values)
        except TypeError as error:
            raise InputError(
                f"{self.name} cannot be called as fit(joint, seed, **options), or as "
                f"fit(net, prior, rows, **options) with those names: {error}; mend it."
            ) from None
        return Options(values)

    def fit(self, problem: Problem, seed: int, options: Options) -> Posterior:
        with _isolated(problem, derive(seed, "registered")):
            given: list[Any] = [Joint._of(problem)]
            read: Callable[[Any], Mapping[str, Any]] = partial(self._sites, given[0])
            if self.is_training_loop:
                from ppl_compare.methods.training_loop import Loop

                loop = Loop(problem, self.name)
                given, read = [loop.net, loop.prior, loop.rows], loop.sites
            began, (given, keywords) = time.monotonic(), self._arguments(given, seed)
            found = self.function(*given, **keywords, **options.values)
            found = found if isinstance(found, Draws) else Draws(found)
            if (centre := found.linearised_at) is not None:
                centre = read(centre[None] if hasattr(centre, "shape") else centre)
            sites = read(found.z)  # a generator runs only now, and may move the centre's module
            seconds = time.monotonic() - began
        if not all(np.isfinite(as_array(each, "Draws")).all() for each in sites.values()):
            raise InputError(f"{self.name} returned values that are not finite; it has diverged.")
        settings = {
            name: value if isinstance(value, bool | int | float | str) else repr(value)[:80]
            for name, value in options.values.items()
        }
        converged = bool(found.converged)
        status = str(found.status) or (
            "A registered method." if converged else "It reports that it has not converged."
        )
        record = Record(
            self.name, seed, converged, status, settings, seconds, finite=bool(found.finite)
        )
        posterior = of_sites(sites, problem, problem.data, record)
        if missing := [name for name in problem.likelihood.priors if name not in sites]:
            raise InputError(f"{self.name} gave no draws of {missing[0]}; return that site too.")
        if centre is None:
            return posterior
        if (mode := of_sites(centre, problem, problem.data, record)).shape != (1, 1):
            raise InputError(f"The linearised_at of {self.name} holds many draws; give only one.")
        weights = {name: mode.draws[name][0, 0] for name in problem.network.parameters}
        own = problem.bound, problem.encoding, posterior.draws, record
        return LinearisedPosterior(*own, mode=weights)

    def _arguments(self, given: list[Any], seed: int) -> tuple[list[Any], dict[str, int]]:
        """A training loop's generators are seeded, so it need not take the seed."""
        if not self.is_training_loop:
            return [given[0], seed], {}
        takes_seed = "seed" in inspect.signature(self.function).parameters
        return given, {"seed": seed} if takes_seed else {}

    def _sites(self, joint: Joint, returned: Any) -> Mapping[str, Any]:
        if (sites := sites_in(returned)) is not None:
            return sites
        z = as_array(returned, f"The draws of {self.name}")
        if z.ndim not in (2, 3) or z.shape[-1] != joint.size or not z.size:
            raise InputError(
                f"{self.name} returned the shape {z.shape}; return (draws, {joint.size}) or "
                f"(chains, draws, {joint.size})."
            )
        with np.errstate(all="ignore"):
            return joint.weights(z.astype(float))


def second_parameter(function: Callable[..., Any]) -> str | None:
    return next(islice(inspect.signature(function).parameters, 1, None), None)


def name_of(function: Callable[..., Any]) -> str:
    name = getattr(getattr(function, "func", function), "__name__", "").lstrip("_")
    return name if name.isidentifier() else "yours"


@contextmanager
def _isolated(problem: Problem, seed: int) -> Iterator[None]:
    """Our methods' threads, and seeded global generators, which are restored afterwards."""
    # Imported here, since a function that imports torch itself would escape both.
    import torch

    from ppl_compare.methods.torch_scope import usual_execution

    with ExitStack() as scope:
        scope.callback(random.setstate, random.getstate())
        scope.callback(np.random.set_state, np.random.get_state(legacy=False))  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        scope.enter_context(usual_execution(problem.network))
        scope.enter_context(torch.random.fork_rng(devices=[]))
        scope.enter_context(torch.enable_grad())
        torch.default_generator.manual_seed(seed)
        yield
