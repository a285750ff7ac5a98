"""A reference as one file, from which anyone can judge draws without its weights or a sampler."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ppl_compare.data.dataset import Dataset, fingerprint
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.problem import Problem, bind
from ppl_compare.errors import InputError
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.spec import Model
from ppl_compare.posterior.draws import FunctionDraws, Points
from ppl_compare.reference import suite
from ppl_compare.reference.certificate import Certificate
from ppl_compare.reference.graded import GradedDraws, Provenance
from ppl_compare.reference.provisional import Pooling
from ppl_compare.store import netcdf
from ppl_compare.store.files import reading
from ppl_compare.store.posteriors import encoding_of
from ppl_compare.store.run import row_groups, rows_in

KIND = "reference"
STEP = 0.01  # of a published reference's components, in sds; f is then off by 0.003 sds at most


@dataclass(frozen=True, eq=False, repr=False)
class StoredReference:
    name: str
    graded: GradedDraws
    bound: BoundModel
    encoding: Encoding
    train: Dataset
    test: Dataset | None
    probed: Points  # where its draws are
    seed: int
    tolerance: float
    provenance: Mapping[str, Any]  # how it was made, as JSON
    other_priors: Sequence[FunctionDraws] = ()  # that an audit could as well have chosen
    packed: xr.Dataset | None = field(default=None, kw_only=True)  # f, as its file holds it

    @property
    def version(self) -> str:
        """A hash of its draws."""
        return _version(packed(self.graded.draws.f) if self.packed is None else self.packed)


def packed(f: np.ndarray, step: float | None = None) -> xr.Dataset:
    """In single precision, which suffices once it is standardised.

    With a `step`, its principal components are rounded to that. Smooth functions have few, and
    rounding f itself would swamp the small differences between neighbouring points.
    """
    mean, sd, dims = f.mean(axis=(0, 1)), f.std(axis=(0, 1)), ("chain", "draw", "point", "function")
    values = (f - mean) / np.where(sd > 0, sd, 1)
    found = xr.Dataset({"mean": (dims[2:], mean), "sd": (dims[2:], sd)})
    if step is None:
        return found.assign(standardised=(dims, values.astype(np.float32)))
    flat = values.reshape(-1, mean.size)
    _, sizes, axes = np.linalg.svd(flat, full_matrices=False)
    axes = axes[sizes > step / 8 * np.sqrt(len(flat))]
    scores = np.rint(axes @ flat.T / step)
    scores = scores[scores.any(axis=1)]
    # Fitted to the rounded scores, and kept as finely as their component needs.
    spreads = np.ceil(10 * scores.std(axis=1))
    loadings = np.rint(np.linalg.lstsq(scores.T, flat / step)[0] * spreads[:, None])
    return found.assign_attrs(step=step).assign(
        scores=(("component", *dims[:2]), _zigzag(scores).reshape(-1, *f.shape[:2])),
        loadings=(("component", *dims[2:]), _zigzag(loadings).reshape(-1, *f.shape[2:])),
        spreads=("component", spreads),
    )


def unpacked(stored: xr.Dataset) -> np.ndarray:
    own = {name: each.to_numpy() for name, each in stored.items()}
    if (values := own.get("standardised")) is None:
        loadings = _signed(own["loadings"]) * stored.attrs["step"] / own["spreads"][:, None, None]
        values = np.tensordot(_signed(own["scores"]), loadings, (0, 0))
    return own["mean"] + own["sd"] * values


def write_reference(path: Path, reference: StoredReference, *, rows: bool = True) -> None:
    """Without its `rows`, it must be one of the suite, which rebuilds them."""
    graded, points, encoding = reference.graded, reference.probed, reference.encoding
    f = packed(graded.draws.f) if reference.packed is None else reference.packed
    description = {
        "kind": KIND,
        "name": reference.name,
        "version": _version(f),
        "model": reference.bound.spec.to_dict(),
        "certificate": asdict(graded.certificate),
        "status": graded.status,
        "seed": reference.seed,
        "tolerance": reference.tolerance,
        "provenance": {**reference.provenance},
        "slices": {name: [at.start, at.stop] for name, at in points.regions.items()},
        "test_slice": points.test_rows and [points.test_rows.start, points.test_rows.stop],
    }
    groups, more = {"f": f, "parameters": _of_parameters(graded.draws)}, {}
    if graded.pool:
        pooling, more["earlier"] = graded.pool
        description["pooling"] = [pooling.ranking.tolist(), pooling.noise_fall]
    more |= {f"other{index}": each for index, each in enumerate(reference.other_priors)}
    for name, each in more.items():
        groups |= {f"{name}_f": packed(each.f), f"{name}_parameters": _of_parameters(each)}
    random = [*groups] * rows
    if rows:
        stated, arrays = row_groups(encoding, reference.train, reference.test, {"all": points.x})
        description, groups = description | {"rows": stated}, groups | arrays
        description["encoding"] = asdict(encoding)
    else:
        assert reference.test is not None
        description["checksum"] = suite.checksum(
            encoding, reference.train, reference.test, points.x
        )
    netcdf.write(path, description, groups, random)


def describe(path: Path) -> dict[str, Any]:
    """All but its arrays and rows. It is empty for a file that holds no reference."""
    found = netcdf.description_of(path) if netcdf.is_ours(path) else {}
    return found if found.get("kind") == KIND else {}


def read_reference(path: Path) -> StoredReference:
    with reading(path):
        stated, groups = netcdf.read(path)
        model = Model(**stated["model"])
    if "rows" in stated:
        encoding = encoding_of(stated["encoding"])
        train, test, probes = rows_in(stated["rows"], groups, encoding)
        x = probes["all"]
    else:
        encoding, train, test, x = _rebuilt(stated, model)
    bound, regions = bind(model, encoding), {n: slice(*at) for n, at in stated["slices"].items()}
    points = Points(x, regions, stated["test_slice"] and slice(*stated["test_slice"]))

    def draws(prefix: str) -> FunctionDraws:
        own = {str(n): each.to_numpy() for n, each in groups[f"{prefix}parameters"].items()}
        return FunctionDraws(unpacked(groups[f"{prefix}f"]), *points[1:], bound.likelihood, own)

    source = Provenance.of(bound, encoding, len(train))
    graded = GradedDraws(draws(""), Certificate.of(stated["certificate"]), stated["status"], source)
    if pooling := stated.get("pooling"):
        graded = replace(
            graded, pool=(Pooling(np.array(pooling[0]), pooling[1]), draws("earlier_"))
        )
    others = [draws(name[:-1]) for name in sorted(groups) if re.fullmatch(r"other\d_f", name)]
    own = points, stated["seed"], stated["tolerance"], stated["provenance"], others
    return StoredReference(
        stated["name"], graded, bound, encoding, train, test, *own, packed=groups["f"]
    )


def _rebuilt(
    stated: Mapping[str, Any], model: Model
) -> tuple[Encoding, Dataset, Dataset | None, np.ndarray]:
    train, test = suite.rows_of(stated["name"])
    encoding = Problem.pose(model, train).encoding
    x = Points.of(suite.probes_of(encoding, train, test)).x
    if suite.checksum(encoding, train, test, x) != stated["checksum"]:
        raise InputError(
            f"The rows of {stated['name']}, as they are rebuilt here, are not those that it was "
            "sampled for. Upgrade ppl-compare, or install the NumPy and scikit-learn that it names."
        )
    return encoding, train, encoding.align(test), x


def _of_parameters(draws: FunctionDraws) -> xr.Dataset:
    dims = "sample", "row", "output"
    return xr.Dataset({name: (dims, values) for name, values in draws.parameters.items()})


def _version(f: xr.Dataset) -> str:
    return fingerprint(*(f[name].to_numpy() for name in sorted(map(str, f))))[:8]


def _zigzag(whole: np.ndarray) -> np.ndarray:
    """0, −1, 1, −2, … as 0, 1, 2, 3, …, whose upper bytes are then zeros, and compress."""
    return (2 * np.abs(whole) - (whole < 0)).astype(np.uint32)


def _signed(codes: np.ndarray) -> np.ndarray:
    return np.ceil(codes / 2) * np.where(codes % 2, -1, 1)
