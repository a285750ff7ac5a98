"""Methods of inference from outside the package: a function from the log joint to its draws."""

import inspect
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from ppl_compare.data.probes import make_probes
from ppl_compare.data.problem import Problem
from ppl_compare.data.tables.table import as_array
from ppl_compare.errors import InputError
from ppl_compare.methods import user_code
from ppl_compare.methods.joint import Joint
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.weights import WeightPosterior
from ppl_compare.reference.certificate import mixing_fault
from ppl_compare.seeds import derive


@dataclass(frozen=True, eq=False)
class Draws:
    """What a registered method returns in place of bare draws, to say how its fit went.

    Args:
        z: the draws, (draw, size) or (chain, draw, size).
        converged: if false, the verdict is inconclusive. Chains are diagnosed either way.
        status: a sentence for the report, such as why the fit stopped.
        finite: the draws are all that the method has, as an ensemble's members are.
    """

    z: Any
    _: KW_ONLY
    converged: bool = True
    status: str = ""
    finite: bool = False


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
    def parameters(self) -> dict[str, inspect.Parameter]:
        """Those after the joint and the seed."""
        return dict(list(inspect.signature(self.function).parameters.items())[2:])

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
        try:
            inspect.signature(self.function).bind(None, 0, **values)
        except TypeError as error:
            raise InputError(
                f"{self.name} cannot be called as fit(joint, seed, **options): {error}; mend it."
            ) from None
        return Options(values)

    def fit(self, problem: Problem, seed: int, options: Options) -> Posterior:
        joint = Joint._of(problem)
        with _isolated(problem, derive(seed, "registered")):
            began = time.monotonic()
            found = self.function(joint, seed, **options.values)
        seconds = time.monotonic() - began
        found = found if isinstance(found, Draws) else Draws(found)
        z = as_array(found.z, f"The draws of {self.name}")
        if z.ndim not in (2, 3) or z.shape[-1] != joint.size or not z.size:
            raise InputError(
                f"{self.name} returned the shape {z.shape}; return (draws, {joint.size}) or "
                f"(chains, draws, {joint.size})."
            )
        with np.errstate(all="ignore"):
            draws = joint.weights(z.astype(float).reshape(-1, *z.shape[-2:]))
        if not all(np.isfinite(values).all() for values in draws.values()):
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
        posterior = WeightPosterior(problem.bound, problem.encoding, draws, record)
        return with_chains_checked(posterior, problem.data.x) if z.ndim == 3 else posterior


def with_chains_checked(posterior: Posterior, train: np.ndarray) -> Posterior:
    """Chains that do not mix in f or in the noise have not converged."""
    if not (fault := _fault_of_chains(posterior, train)):
        return posterior
    status = f"{posterior.record.status} {fault}"
    return replace(posterior, record=replace(posterior.record, converged=False, status=status))


def _fault_of_chains(posterior: Posterior, train: np.ndarray) -> str | None:
    probes = make_probes(posterior.encoding, train, None, posterior.record.seed)
    f = posterior.judged_at(np.concatenate(list(probes.values())))
    if f.shape[1] > 1 and not np.ptp(f, axis=1).any():
        return "Its chains never moved."
    own = [name for name in posterior.likelihood.priors if name in posterior.draws]
    chains = {"f": f, **{name: posterior.draws[name] for name in own}}
    return next(filter(None, (mixing_fault(each, name) for name, each in chains.items())), None)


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
