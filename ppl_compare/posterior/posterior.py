"""The interface that every method returns: draws of the function, and how the fit went."""

import html
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from ppl_compare import progress
from ppl_compare.data.dataset import Dataset, require_dataset
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.fingerprints import are_training_rows
from ppl_compare.data.tables.reading import names
from ppl_compare.errors import InputError, notify, require_count, require_fraction, require_positive
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.likelihoods.base import Likelihood, Parameters
from ppl_compare.model.likelihoods.predictive import Columns, Predictive
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.model.networks.base import Network, Weights
from ppl_compare.model.spec import Model
from ppl_compare.numerics import default_errstate
from ppl_compare.parallel import thread_map
from ppl_compare.posterior import conformal as sets
from ppl_compare.posterior import export, scores, thinning
from ppl_compare.posterior.draws import FunctionDraws, Points
from ppl_compare.posterior.record import OWN_MASKS, REFERENCE, Record
from ppl_compare.posterior.referral import Referral, doubt_of
from ppl_compare.seeds import generator

CHUNK_VALUES = 500_000  # draws × rows × outputs that one thread holds at once
CHUNKS_PER_UPDATE = 64
Value = TypeVar("Value")
Groups = dict[str, xr.Dataset]


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(ABC):
    """Draws from a fit. Predicting from them needs NumPy alone.

    Inputs `x` are a data frame, matched by column name, or an array, matched by position.
    """

    kind: ClassVar[str]  # names the subclass in a stored file

    bound: BoundModel
    encoding: Encoding
    draws: Weights  # each (chain, draw, ...), in the units that the network sees
    record: Record  # `status`, `settings` and `seconds`, as in summary.json
    groups: Mapping[str, xr.Dataset] = field(default_factory=dict)  # traces of the fit
    train: Dataset | None = None  # the rows that were fitted; a run stores them apart
    # From inputs to the likelihood's parameters (row, output), while they are cross-fitted.
    row_parameters: Callable[[np.ndarray], Parameters] | None = field(default=None, kw_only=True)
    # The fewest of its draws that are still faithful, if a run found that all of them are.
    faithful_draws: int = field(default=0, kw_only=True)
    # In an audit: how the module is known and read, and the user's `output`, which is not stored.
    module: Mapping[str, Any] | None = field(default=None, kw_only=True)
    output: Callable[[Any], Any] | None = field(default=None, kw_only=True)

    # What a user calls

    @property
    def method(self) -> str:
        return self.record.method

    @property
    def model(self) -> Model:
        return self.bound.spec

    @property
    def converged(self) -> bool:
        """For HMC, whether it is certified; otherwise whether the objective stopped improving."""
        return self.record.converged

    @property
    def grade(self) -> str:
        """As a reference: "certified", "provisional" or "none"."""
        return "none"

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws in each."""
        return next(iter(self.draws.values())).shape[:2]

    @default_errstate
    def functions(self, x: Any, *, number: Sequence[str] = ()) -> xr.DataArray:
        """f (chain, draw, point, output): no noise, in the user's units.

        It is the mean of each target; or its log rate, its mean logarithm or its logits.

        Args:
            x: the inputs.
            number: columns in which a value such as -999 is a number, and no code for a gap.
        """
        f = self.at(self._matrix(x, number))[..., : self.likelihood.outputs]
        found = xr.DataArray(f, dims=("chain", "draw", "point", "output"), name="f")
        return export.numbered(found).assign_coords(output=[*self.encoding.outputs])

    @default_errstate
    def predict(
        self,
        x: Any,
        level: float = 0.95,
        *,
        number: Sequence[str] = (),
        conformal: Dataset | None = None,
        by: str | None = None,
        by_class: bool = False,
        refer: Referral | None = None,
    ) -> pd.DataFrame:
        """One row for each row of x, in bounded memory.

        For regression: `mean`, `function_sd`, `predictive_sd`, `lower` and `upper`. For classes:
        `label`, `p_CLASS`, `entropy` and `mutual_information`, in nats.

        Args:
            x: the inputs.
            level: the probability that a new observation lies from `lower` to `upper`.
            number: as for `functions`.
            conformal: held-out rows that no fit saw. `lower` and `upper`, or a further column
                `set` of classes, then cover such rows with probability `level` or more. That mends
                coverage, and not the uncertainty about f.
            by, by_class: for that coverage within each value of a column, or within each class.
            refer: from `referral`. A further column `refer` marks the rows to leave to a person.
        """
        level, matrix = require_fraction("level", level), self._matrix(x, number)
        if not self.converged:
            kind = "an uncertified reference" if self.method == REFERENCE else "an unconverged fit"
            notify(f"These predictions use {kind}. {self.record.status}")
        self.encoding.warn_if_outside(matrix)
        outputs = self.encoding.classes or self.encoding.targets
        limits = None
        if conformal is not None:
            limits = self._conformal_limits(conformal, level, x, matrix, by, by_class)
        elif by or by_class:
            raise InputError("Coverage within groups or classes needs conformal; give it too.")

        def each(predictive: Predictive, rows: slice) -> Columns:
            own = predictive.columns(outputs, level)
            if limits is not None:
                own |= sets.columns(predictive, limits[rows], level, self.encoding)
            return own | ({"refer": doubt_of(predictive) >= refer.threshold} if refer else {})

        columns = self.by_row(matrix, each)
        table = pd.DataFrame(columns, x.index if isinstance(x, pd.DataFrame | pd.Series) else None)
        if len(bad := np.flatnonzero(~np.isfinite(table.select_dtypes(float)).all(axis=1))):
            raise InputError(
                f"The inputs of row {bad[0] + 1} are too large to predict from; mend them."
            )
        return table

    @default_errstate
    def referral(self, held_out: Dataset, risk: float, error: float | None = None) -> Referral:
        """Which rows to refer, so that with 95% confidence at most `risk` of the rest are wrong.

        Args:
            held_out: rows that no fit saw, and that are like those to come.
            risk: the error rate that can be borne.
            error: for numbers, the distance from the target beyond which a prediction is wrong.
        """
        risk = require_fraction("The risk", risk)
        if bool(self.encoding.labels) != (error is None):
            raise InputError(
                "For numbers, and only for those, say how far off a prediction may be, with "
                "--error SIZE (in Python, error=)."
            )
        size = 0 if error is None else require_positive("error", error)
        rows = sets.unseen(self._aligned(held_out), self.train, self.encoding)
        y = self.encoding.observed(rows.y)
        found = self.by_row(rows.x, lambda p, at: {"doubt": doubt_of(p), "off": p.errors(y[at])})
        return Referral.of(found["doubt"], np.nanmax(found["off"], axis=1) > size, risk)

    @default_errstate
    def score(self, test: Dataset) -> dict[str, Any]:
        """The log-likelihood and the other scores of summary.json, on the `test` rows."""
        test = self._aligned(test)
        y, kinds = self.encoding.observed(test.y), set[type[Predictive]]()

        def each(predictive: Predictive, rows: slice) -> Columns:
            kinds.add(type(predictive))
            return predictive.log_scores(y[rows]) | predictive.row_scores(y[rows])

        values = self.by_row(test.x, each) | self.exact_log_scores(test.x, y)
        return scores.pooled_and_by_target(
            kinds.pop(), values, y, self.encoding.targets, test.clusters
        )

    def weights(self) -> xr.Dataset:
        """w0, b0, w1, ... and any learned scales and noise, in the units that the network sees."""
        raise InputError(f"{self.method} has no weights, only functions; use functions(x).")

    def to_torch(self, draws: int | None = None, *, net: Any = None, output: Any = None) -> Any:
        """An `nn.Module` from a tensor of inputs, as in `Dataset.x`, to f (draw, row, output).

        Args:
            draws: about how many to keep, evenly spaced. By default, the fewest that keep its
                verdict. The module's `kept` lists their positions in each chain.
            net: in an audit, the network, which is needed if the run holds no graph of it. The
                module then wraps it, and takes the same inputs. Any other network is refused.
            output: the audit's, if it had one and has since been stored.
        """
        from ppl_compare.model.serving import wrappers

        facts, output = self.module or {}, output or self.output
        if net is not None and not facts:
            raise InputError(f"{self.method} is from no audit; leave net out.")
        members, wrapped = [] if net is None else wrappers.members_of(net, facts), []

        def require_net() -> None:
            if not members:
                raise InputError("The run holds no graph of the network; give it as net=.")

        def wrap(count: int) -> Any:
            require_net()
            if facts["has_output"] and output is None:
                raise InputError("The audit had an output function; give the same one as output=.")
            wrapped.append(wrappers.ModuleDraws(members, output, facts, self.likelihood, count))
            return wrapped[0]

        count = self.served_draws() if draws is None else require_count("draws", draws)
        kept, (chains, each) = thinning.positions(self, count), self.shape
        flat, backbone = (each * np.arange(chains)[:, None] + kept).ravel(), None
        functions = self.as_module(flat, wrap)
        if facts.get("cut") is not None and not wrapped:
            require_net()
            backbone = wrappers.Backbone(members[0], facts["cut"])
        own = {name: values[flat] for name, values in self.likelihood_parameters().items()}
        return wrappers.Served(
            functions, backbone, self.likelihood, own, kept.tolist(), facts.get("class_axis")
        )

    def weight_average(self) -> "Posterior":
        """For dropout, the one network whose weights are scaled by their keep probabilities."""
        raise InputError("This posterior has no masks to average over; use a whole dropout fit.")

    @default_errstate
    def noise(self, x: Any = None) -> np.ndarray:
        """The noise sd (chain × draw, row, output), in the user's units.

        Args:
            x: the inputs, which a heteroscedastic model needs. Without them there is one row.
        """
        if x is None:
            noise = self.likelihood_parameters().get(NOISE)
        elif hasattr(predictive := self.predictive_at(self._matrix(x, ())), "noise"):
            return np.broadcast_to(predictive.noise, predictive.f.shape)
        if x is not None or noise is None:
            varies = self.likelihood.functions > self.likelihood.outputs
            fault = "a noise for each input; give x" if varies else "no noise"
            raise InputError(f"A {self.likelihood.kind} likelihood has {fault}.")
        return noise

    def take(self, *, chains: Any = slice(None), draws: Any = slice(None)) -> "Posterior":
        """Some of its draws. A part of HMC's chains does not keep their certificate.

        Args:
            chains, draws: each a position, a list of positions or a slice.
        """
        picks = [_positions(*each) for each in zip((chains, draws), self.shape, strict=True)]
        return self._take(*picks)

    @default_errstate
    def to_arviz(self, data: Dataset | None = None) -> Any:
        """The installed ArviZ's own container, with the groups that LOO and its plots need.

        Args:
            data: those rows, for a posterior that was loaded alone by `load_posterior`. Any other
                rows are refused, for LOO holds only for those that the fit has seen.
        """
        data = self.train if data is None else self.with_rows(data).train
        variables = export.with_names(self.variables(), self.bound, self.encoding)
        groups = {"posterior": variables, **export.sample_stats(self.groups)}
        if data is not None and self.knows(data.x) and export.affords(len(data), self.shape):
            y = self.encoding.observed(data.y)

            def at(predictive: Any, rows: slice) -> tuple[np.ndarray, np.ndarray]:
                rng = generator(self.record.seed, "posterior predictive", rows.start)
                return predictive.by_draw(y[rows]), predictive.sample(rng)

            pointwise, replicated = (
                np.concatenate(parts, axis=1).reshape(*self.shape, len(y), -1)
                for parts in zip(*self.map_predictive(data.x, at), strict=True)
            )
            groups |= export.observations(pointwise[..., 0], replicated, y, self.encoding)
        return export.container(groups)

    def __repr__(self) -> str:
        chains, draws = self.shape
        return f"Posterior({self.method}, {chains} × {draws} draws: {self.record.status})"

    def _repr_html_(self) -> str:
        facts = {"draws": "{} × {}".format(*self.shape), "status": self.record.status}
        table = pd.Series(facts | dict(self.record.settings), dtype=object).map(str)
        with pd.option_context("display.max_colwidth", None):
            rows = table.to_frame().to_html(header=False)
        return f"<p><b>Posterior by {html.escape(self.method)}</b></p>{rows}"

    # What the package calls, on matrices that are already checked

    @property
    def network(self) -> Network:
        return self.bound.network

    @property
    def likelihood(self) -> Likelihood:
        return self.bound.likelihood

    @property
    def prediction_cost(self) -> int | None:
        """About the multiplications that predicting one row takes, if it can predict."""
        return math.prod(self.shape) * self.network.row_cost

    @property
    def passes(self) -> int | None:
        """The forward passes of the network that serving it takes, if it can be served."""
        return math.prod(self.shape)

    def at(self, x: np.ndarray) -> np.ndarray:
        """`functions`, and any others that the likelihood takes, as a plain array."""
        return self._f(x).reshape(*self.shape, len(x), -1)

    def function_draws(self, points: Points) -> FunctionDraws:
        """In one call, since a Gaussian process draws new functions at each."""
        own = self.likelihood, self.likelihood_parameters(), self.record.finite
        status = "" if self.converged else self.record.status
        f, joint = self.at(points.x), OWN_MASKS not in self.record.settings
        return FunctionDraws(f, points.regions, points.test_rows, *own, status, joint)

    def judged_at(self, x: np.ndarray) -> np.ndarray:
        return self.likelihood.judged(self.at(x))

    def predictive_at(self, x: np.ndarray) -> Predictive:
        """For a few rows, with one function for each draw."""
        return self.likelihood.predictive(self._f(x), self.likelihood_parameters())

    def map_predictive(self, x: np.ndarray, use: Callable[[Any, slice], Value]) -> list[Value]:
        """`use(predictive, rows)` for each chunk of any number of rows."""
        marginal_f, parameters = self._marginals(), self.likelihood_parameters()
        size = max(1, CHUNK_VALUES // (math.prod(self.shape) * self.likelihood.functions))

        def work(start: int) -> Value:
            rows = slice(start, start + size)
            own = self.row_parameters(x[rows]) if self.row_parameters else {}
            own = {
                name: np.broadcast_to(own[name], (len(values), *own[name].shape))
                for name, values in parameters.items()
                if name in own
            }
            with np.errstate(all="ignore"):
                return use(self.likelihood.predictive(marginal_f(x[rows]), parameters | own), rows)

        starts, values = range(0, len(x), size), []
        with progress.bar("predicting") as bar:
            for first in range(0, len(starts), CHUNKS_PER_UPDATE):
                bar.update(first, len(starts))
                values += thread_map(work, starts[first : first + CHUNKS_PER_UPDATE])
        return values

    def likelihood_parameters(self) -> dict[str, np.ndarray]:
        """Each (chain × draw, 1, output), fixed ones too, in the user's units."""
        likelihood, found = self.likelihood, {}
        for name in (*likelihood.fixed, *likelihood.priors):
            values = np.asarray(self.draws.get(name, likelihood.fixed.get(name)), dtype=float)
            everywhere = np.broadcast_to(
                values * self.unit(name), (*self.shape, likelihood.outputs)
            )
            found[name] = everywhere.reshape(-1, 1, likelihood.outputs)
        return found

    def with_parameters(self, parameters: Mapping[str, np.ndarray]) -> Self:
        """The same f, under these parameters ([chain, draw,] output) in the user's units."""
        shape = (*self.shape, self.likelihood.outputs)
        new = {name: np.broadcast_to(v, shape) / self.unit(name) for name, v in parameters.items()}
        return replace(self, draws={**self.draws, **new})

    def of_module(self, facts: Mapping[str, Any] | None, output: Any = None) -> Self:
        return replace(self, module=facts, output=output)

    def with_rows(self, train: Dataset) -> Self:
        """With its training rows, which a stored fit does not hold."""
        if not self.was_fitted_to(train := self._aligned(train)):
            raise InputError(
                f"These {len(train):,} rows are not the ones that {self.method} was fitted to; "
                "give result.train, or for a grid's fit pc.published_split(data, split)[0]."
            )
        return replace(self, train=train)

    def was_fitted_to(self, data: Dataset) -> bool:
        """Whether these rows, aligned to the encoding, are the training rows in some order."""
        known = self.record.rows or self.train
        return are_training_rows(data, known, self.encoding, self.model.standardize)

    def _aligned(self, rows: Dataset) -> Dataset:
        return self.encoding.align(require_dataset("The rows", rows))

    def _matrix(self, x: Any, number: Sequence[str]) -> np.ndarray:
        encoding = replace(self.encoding, numbers=(*self.encoding.numbers, *names(number)))
        encoding.schema.refuse_ambiguous_array(x)
        return encoding.columns(x)

    def by_row(self, x: np.ndarray, use: Callable[[Predictive, slice], Columns]) -> Columns:
        chunks = self.map_predictive(x, use)
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def _conformal_limits(
        self,
        rows: Dataset,
        level: float,
        x: Any,
        matrix: np.ndarray,
        by: str | None,
        by_class: bool,
    ) -> np.ndarray:
        """(row of x, target, label or 1)."""
        encoding, targets = self.encoding, self.encoding.targets
        if by_class and (by or not encoding.labels):
            raise InputError("Coverage by class is for classes and labels, and excludes a column.")
        rows = sets.unseen(self._aligned(rows), self.train, encoding)
        y = encoding.observed(rows.y).reshape(len(rows), -1)
        each = self.map_predictive(rows.x, lambda own, at: own.nonconformity(y[at], level))
        if by:
            return sets.within_groups(np.concatenate(each), level, rows, by, x, matrix)
        found = (
            sets.limits(np.concatenate(each), level, targets)[:, None]
            if not by_class
            else (sets.within_classes(np.concatenate(each), level, y, encoding))
        )
        return np.broadcast_to(found, (len(matrix), *found.shape))

    def unit(self, name: str) -> Any:
        return self.encoding.y_sd if name == NOISE else 1.0

    # What a subclass gives. Only `_f` is needed.

    @abstractmethod
    def _f(self, x: np.ndarray) -> np.ndarray:
        """(chain × draw, row, output). Both x and f are in the user's units."""

    def _marginals(self) -> Callable[[np.ndarray], np.ndarray]:
        """The same for a few rows at a time, from any thread. Only each row's own draws count."""
        return self._f

    def _take(self, chains: np.ndarray, draws: np.ndarray) -> "Posterior":
        some = {name: values[np.ix_(chains, draws)] for name, values in self.draws.items()}
        return replace(self, draws=some)

    def exact_log_scores(self, x: np.ndarray, y: np.ndarray) -> Columns:
        """`Predictive.log_scores`, where they have a closed form."""
        return {}

    def features(self, x: np.ndarray) -> np.ndarray | None:
        """For a single network, the inputs (row, unit) of its last dense layer, if it has one."""
        return None

    def served_draws(self) -> int:
        return thinning.usual_count(self)

    def as_module(self, kept: np.ndarray, wrap: Callable[[int], Any]) -> Any:
        """These draws in torch. `wrap(count)` gives so many of the user's own module."""
        raise InputError(f"{self.method} cannot be put in a module; use functions(x).")

    def knows(self, x: np.ndarray) -> bool:
        """Whether it can give f at all these rows."""
        return True

    def known_along(self, line: np.ndarray, feature: int) -> np.ndarray:
        """These rows, which differ in one feature; or else those on their line that it `knows`."""
        return line

    def input_influence(self) -> np.ndarray | None:
        """The mean square of the weights from each of the network's inputs, if it has such."""
        return None

    def variables(self) -> xr.Dataset:
        """Its `draws`, with named axes."""
        return export.dataset(self.draws, lambda _, rank: ("point", "output")[2 - rank :])

    def to_arrays(self) -> Groups:
        """All that is stored of it, but for its model, encoding and record."""
        return {"posterior": self.variables(), **self.groups}

    @classmethod
    def from_arrays(
        cls, bound: BoundModel, encoding: Encoding, record: Record, groups: Groups
    ) -> Self:
        draws = {str(name): values.to_numpy() for name, values in groups.pop("posterior").items()}
        return cls(bound, encoding, draws, record, groups)


def _positions(chosen: Any, count: int) -> np.ndarray:
    with suppress(IndexError, TypeError, ValueError):
        found = np.atleast_1d(np.arange(count)[list(chosen) if type(chosen) is tuple else chosen])
        if found.ndim == 1 and found.size:
            return found
    raise InputError(
        f"{chosen!r} selects none of the positions 0 to {count - 1}; give some of those."
    )
