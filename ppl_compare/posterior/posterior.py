"""The contract that every method returns: draws of the function, and how the fit went."""

import html
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from ppl_compare import progress
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.fingerprints import row_fingerprint
from ppl_compare.errors import InputError, notify, require_fraction
from ppl_compare.model.network import NOISE, Network, Weights
from ppl_compare.numerics import default_errstate
from ppl_compare.parallel import thread_map
from ppl_compare.posterior import arviz_api
from ppl_compare.posterior.certificate import Certificate
from ppl_compare.posterior.evaluation import Evaluator
from ppl_compare.posterior.predictive import CategoricalMixture, GaussianMixture

CHUNK_VALUES = 500_000  # draws × rows × outputs that one thread holds at once
CHUNKS_PER_UPDATE = 64
MOST_POINTWISE = 100_000_000  # draws × rows, in the log-likelihood for ArviZ
Value = TypeVar("Value")


@dataclass(frozen=True)
class Record:
    """How a fit went."""

    method: str
    seed: int
    converged: bool
    status: str  # one sentence
    settings: Mapping[str, Any]  # as used, tuned values included
    certificate: Certificate | None = None
    seconds: float = 0.0
    key: str = ""  # a hash of all that determines the draws, where the fit is stored
    cpu_seconds: float = 0.0  # of all threads, where it is stored
    rows: str = ""  # a hash of the training rows; format 1 has none


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws from a fit. Predicting from them needs NumPy alone."""

    kind: ClassVar[str] = "weights"  # what the draws hold; subclasses hold other things

    network: Network
    encoding: Encoding
    draws: Weights  # each (chain, draw, ...), in the units that the network sees
    record: Record
    groups: Mapping[str, xr.Dataset] = field(default_factory=dict)  # traces and sampler state
    train: Dataset | None = None  # the rows that were fitted; a run stores them apart

    @property
    def method(self) -> str:
        return self.record.method

    @property
    def converged(self) -> bool:
        """For HMC, whether it is certified; otherwise whether the objective stopped improving."""
        return self.record.converged

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws in each."""
        return next(iter(self.draws.values())).shape[:2]

    def __repr__(self) -> str:
        chains, draws = self.shape
        return f"Posterior({self.method}, {chains} × {draws} draws: {self.record.status})"

    def _repr_html_(self) -> str:
        facts = {"draws": "{} × {}".format(*self.shape), "status": self.record.status}
        table = pd.Series(facts | dict(self.record.settings), dtype=object).map(str)
        with pd.option_context("display.max_colwidth", None):
            rows = table.to_frame().to_html(header=False)
        return f"<p><b>Posterior by {html.escape(self.method)}</b></p>{rows}"

    @default_errstate
    def functions(self, x: Any) -> xr.DataArray:
        """f (chain, draw, point, output): no noise, in the user's units; logits for classes."""
        self.encoding.schema.doubt_array(x)
        f = self._f(self.encoding.columns(x))
        coords = {
            **self._coords(),
            "point": np.arange(f.shape[1]),
            "output": [*self.encoding.outputs],
        }
        return xr.DataArray(f.reshape(*self.shape, *f.shape[1:]), coords, list(coords), name="f")

    def weights(self) -> xr.Dataset:
        """w0, b0, w1, ... and any learned scales and noise, in the units that the network sees."""
        if self.kind != "weights":
            raise InputError(f"{self.method} has no weights, only functions; use functions(x).")
        units = [f"units{layer}" for layer in range(self.network.layers + 1)]
        dims = {NOISE: units[-1:]}
        for layer in range(self.network.layers):
            dims |= {f"w{layer}": units[layer : layer + 2], f"b{layer}": [units[layer + 1]]}
        for layer in range(len(self.network.model.conv)):
            channels = f"channels{layer + 1}"
            dims |= {f"conv{layer}": [f"patch{layer}", channels], f"conv_bias{layer}": [channels]}
        variables = {
            name: (("chain", "draw", *dims.get(name, ())), values.copy())
            for name, values in self.draws.items()
        }
        return _numbered(xr.Dataset(variables))

    @default_errstate
    def predict(self, x: Any, level: float = 0.95) -> pd.DataFrame:
        """One row for each row of x, in bounded memory.

        For regression: `mean`, `function_sd`, `predictive_sd`, and the central `level` interval
        of a new observation, `lower` to `upper`. For classes: `label`, `p_CLASS`, `entropy` and
        `mutual_information`, in nats.
        """
        tail = (1 - require_fraction("level", level)) / 2
        self.encoding.schema.doubt_array(x)
        matrix = self.encoding.columns(x)
        if not self.converged:
            kind = (
                "an unconverged fit"
                if self.record.certificate is None
                else "an uncertified reference"
            )
            notify(f"These predictions use {kind}. {self.record.status}")
        describe = self._class_columns if self.network.categorical else self._regression_columns
        chunks = self.map_predictive(matrix, lambda mixture, _: describe(mixture, tail))
        columns = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        table = pd.DataFrame(
            columns, index=x.index if isinstance(x, pd.DataFrame | pd.Series) else None
        )
        if len(bad := np.flatnonzero(~np.isfinite(table.select_dtypes(float)).all(axis=1))):
            raise InputError(
                f"The inputs of row {bad[0] + 1} are too large to predict from; mend them."
            )
        return table

    @default_errstate
    def to_arviz(self, data: Dataset | None = None) -> Any:
        """The installed ArviZ's own container, with each training row's log-likelihood for LOO.

        `data` gives those rows to a posterior that was loaded alone, by `load_posterior`. Any
        other rows are refused, for LOO holds only for those that the fit has seen.
        """
        groups = {name: group for name, group in self.groups.items() if name == "sample_stats"}
        if stats := groups.get("sample_stats"):
            # ArviZ 0.23 would take this sum for the pointwise values.
            groups["sample_stats"] = stats.rename(log_likelihood="total_log_likelihood")
        if data is not None and not self.was_fitted_to(data := self.encoding.align(data)):
            raise InputError(
                f"These {len(data):,} rows are not the ones that {self.method} was fitted to; give "
                "result.train, or for a grid's fit pc.published_split(data, split)[0]."
            )
        data = self.train if data is None else data
        if data is not None and len(data) * math.prod(self.shape) > MOST_POINTWISE:
            notify(f"The log-likelihood would pass {MOST_POINTWISE:,} values, and is left out.")
        elif data is not None and self.kind != "functions":
            groups |= self._observations(data)
        return arviz_api.container({"posterior": self._variables(), **groups})

    def was_fitted_to(self, data: Dataset) -> bool:
        """Whether these rows, aligned to the encoding, are the training rows in some order."""
        encoding = self.encoding

        def rows(of: Dataset) -> str:
            return row_fingerprint(encoding.encode_x(of.x), encoding.encode_y(of.y))

        if self.record.rows or self.train is not None:
            return rows(data) == (self.record.rows or rows(self.train))  # type: ignore[arg-type]
        return _summarised_by(encoding, data, self.network.model.standardize)

    def log_density(self, x: np.ndarray, y: np.ndarray) -> np.ndarray | None:
        """The predictive log density of each row, where there is a closed form for it."""
        return None

    def with_noise(self, noise: np.ndarray) -> "Posterior":
        """The same f, observed with this noise (chain, draw, output), in the network's units."""
        return replace(self, draws={**self.draws, NOISE: noise})

    def at(self, x: np.ndarray) -> np.ndarray:
        """`functions` on a matrix that is already checked, as a plain array."""
        return self._f(x).reshape(*self.shape, len(x), -1)

    def noise(self) -> np.ndarray:
        """The noise sd (chain × draw, 1, output), in the user's units."""
        sd = np.asarray(self.draws.get(NOISE, self.network.fixed_noise), dtype=float)
        everywhere = np.broadcast_to(sd * self.encoding.y_sd, (*self.shape, self.network.outputs))
        return everywhere.reshape(-1, 1, self.network.outputs)

    def map_predictive(self, x: np.ndarray, use: Callable[[Any, slice], Value]) -> list[Value]:
        """`use(mixture, rows)` on the predictive distribution of each chunk of rows."""
        marginal_f = self._marginals()
        noise = None if self.network.categorical else self.noise()
        size = max(1, CHUNK_VALUES // (math.prod(self.shape) * self.network.outputs))

        def work(start: int) -> Value:
            rows = slice(start, start + size)
            with np.errstate(all="ignore"):
                f = marginal_f(x[rows])
                return use(
                    CategoricalMixture(f) if noise is None else GaussianMixture(f, noise), rows
                )

        starts, values = range(0, len(x), size), []
        with progress.bar("predicting") as bar:
            for first in range(0, len(starts), CHUNKS_PER_UPDATE):
                bar.update(first, len(starts))
                values += thread_map(work, starts[first : first + CHUNKS_PER_UPDATE])
        return values

    def _f(self, x: np.ndarray) -> np.ndarray:
        """(draw, row, output). Both x and f are in the user's units."""
        return Evaluator(self.network, self.draws, self.encoding)(self.encoding.encode_x(x))

    def _marginals(self) -> Callable[[np.ndarray], np.ndarray]:
        """The same for a few rows at a time, from any thread. Only each row's own draws count."""
        evaluator = Evaluator(self.network, self.draws, self.encoding)
        return lambda x: evaluator.tile(self.encoding.encode_x(x))

    def _variables(self) -> xr.Dataset:
        """The draws, whatever they hold."""
        if self.kind == "weights":
            return self.weights()
        dims = {1: ("output",), 2: ("point", "output")}
        variables = {
            name: (("chain", "draw", *dims.get(values.ndim - 2, ())), values)
            for name, values in self.draws.items()
        }
        return _numbered(xr.Dataset(variables))

    def _observations(self, data: Dataset) -> dict[str, xr.Dataset]:
        y = self.encoding.class_index(data.y) if self.network.categorical else data.y.astype(float)
        chunks = self.map_predictive(data.x, lambda mixture, rows: mixture.by_draw(y[rows]))
        each = np.concatenate(chunks, axis=1).reshape(*self.shape, len(data))
        return {
            "log_likelihood": _numbered(xr.Dataset({"y": (("chain", "draw", "row"), each)})),
            "observed_data": _numbered(xr.Dataset({"y": (("row", "output")[: y.ndim], y)})),
        }

    def _coords(self) -> dict[str, Any]:
        return {"chain": np.arange(self.shape[0]), "draw": np.arange(self.shape[1])}

    def _regression_columns(self, mixture: GaussianMixture, tail: float) -> dict[str, np.ndarray]:
        values = {
            "mean": mixture.mean,
            "function_sd": mixture.function_sd,
            "predictive_sd": mixture.sd,
            "lower": mixture.quantile(tail),
            "upper": mixture.quantile(1 - tail),
        }
        return {
            f"{name}_{target}" if self.network.outputs > 1 else name: column[:, index]
            for index, target in enumerate(self.encoding.targets)
            for name, column in values.items()
        }

    def _class_columns(self, mixture: CategoricalMixture, _: float) -> dict[str, np.ndarray]:
        probabilities = mixture.probabilities
        return {
            "label": np.array(self.encoding.classes)[probabilities.argmax(axis=1)],
            **{f"p_{name}": probabilities[:, k] for k, name in enumerate(self.encoding.outputs)},
            "entropy": mixture.entropy,
            "mutual_information": mixture.mutual_information,
        }


def _summarised_by(encoding: Encoding, data: Dataset, standardize: bool) -> bool:
    """Format 1 knows its rows only by the medians, means and sds that its encoding learned."""
    x = encoding.encode_x(data.x)
    medians = np.nanmedian(data.x[:, encoding.used], axis=0)
    numbers = np.array(encoding.indicates) < 0
    pairs: list = [] if encoding.image else [(medians[numbers], np.array(encoding.fill)[numbers])]
    if standardize:
        y = encoding.encode_y(data.y).mean(axis=0) * (encoding.classes is None)
        pairs += [(x.mean() if encoding.image else x.mean(axis=0), 0.0), (y, 0.0)]
    return all(np.allclose(found, stored, rtol=1e-9, atol=1e-6) for found, stored in pairs)


def _numbered(dataset: xr.Dataset) -> xr.Dataset:
    """ArviZ wants coordinates on every dimension."""
    return dataset.assign_coords({name: np.arange(size) for name, size in dataset.sizes.items()})
