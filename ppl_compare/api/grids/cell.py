"""One cell of a grid: a fit, its scores and its verdict, as one row of the table."""

import threading
import traceback
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ppl_compare import parallel
from ppl_compare.api.comparison import Comparison
from ppl_compare.api.reference import Reference
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.problem import Problem
from ppl_compare.data.splits import published_split
from ppl_compare.errors import InputError, notify
from ppl_compare.methods.plan import Plan
from ppl_compare.methods.registered import RegisteredMethod
from ppl_compare.methods.registry import REGISTERED
from ppl_compare.model.spec import Model
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report.leaderboard import GAIN
from ppl_compare.report.summary import figures_of, of_uses
from ppl_compare.store.cache import Cache

Row = dict[str, Any]
LABELS = ("dataset", "split", "model", "method", "seed")
EXTENT = "reference_transitions"  # in each chain; it tells a reference from its continuation
INTERNAL_FAULT = "Internal fault"
FIGURES = (
    "verdict", "predictive_verdict", "converged", "log_likelihood", "log_likelihood_se", "rmse",
    "accuracy", "crps", "brier", "coverage", "calibration_error", "predictive_distance",
    "total_variation", "calibration_verdict", "seconds", "error_auroc", "aurc",
)  # fmt: skip

_one_at_a_time = threading.Lock()  # the warning filters belong to the whole process


@dataclass(frozen=True)
class Cell:
    """All that a worker needs."""

    data: Dataset
    split: int
    model: Model
    method: str
    options: Mapping[str, Any]
    seed: int
    tolerance: float
    fits: Path
    reference: str | None = None  # the key of the stored fit to judge against
    registered: RegisteredMethod | None = None  # which a worker has not heard of
    older: Sequence[Path] = ()  # as for `Cache`
    stored: tuple[str, str] | None = None  # in a benchmark: its `Reference`, and that one's version


def run_cell(cell: Cell) -> Row:
    """The cell's figures, or its `error`."""
    with _one_at_a_time, parallel.sharing_the_machine():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                row = _fit_and_judge(cell)
            except Exception as error:
                row = failure(error, cell.registered)
        said = dict.fromkeys(str(w.message) for w in caught if w.category is UserWarning)
    return {**row, "warnings": " ".join(said) or None}


def failure(error: BaseException, method: RegisteredMethod | None = None) -> Row:
    """A fault within the user's own `method` is told by its line."""
    function: Any = method and method.function
    code = getattr(getattr(function, "func", function), "__code__", None)
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        f"{Path(f.filename).name}, line {f.lineno}"
        for f in frames
        if code and f.filename == code.co_filename
    ]
    where = f"{own[-1] if own else INTERNAL_FAULT}: {type(error).__name__}: "
    kind = "" if isinstance(error, InputError) else where
    return {"error": kind + " ".join(str(error).split())}


def _fit_and_judge(cell: Cell) -> Row:
    if cell.registered:
        REGISTERED[cell.method] = cell.registered
    if cell.stored:
        return _against_a_stored_reference(cell, _loaded(*cell.stored))
    train, test = published_split(cell.data, cell.split)
    comparison = Comparison.prepare(
        cell.model,
        train,
        test=test,
        methods=[cell.method],
        tolerance=cell.tolerance,
        seed=cell.seed,
        options={cell.method: cell.options},
    )
    cache = Cache(cell.fits, older=cell.older)
    posterior = cache.fit(comparison.plans[cell.method])
    reference = cache.finished_reference(cell.reference, cell.tolerance) if cell.reference else None
    reference = reference and replace(reference, train=comparison.problem.data)
    judging = comparison.judging(reference or (posterior if cell.method == REFERENCE else None))
    if judging.is_refuted_by(posterior) and judging.hmc:
        notify(f"This fit refutes the reference, in other cells too. {judging.hmc.record.status}")
    entry, plain = judging.entry(posterior), figures_of(judging.plain(posterior))
    verdicts = of_uses(entry, plain).items() if plain else ()
    row = _row(posterior, judging.hmc.grade if judging.hmc else "none", entry)
    if judging.hmc:
        row[EXTENT] = sum(judging.hmc.record.settings[name] for name in ("warm_up", "draws"))
    return row | {f"use_{name}": found["verdict"] for name, found in verdicts if found}


@lru_cache(maxsize=2)
def _loaded(source: str, version: str) -> Reference:
    if (reference := Reference.load(source)).version != version:
        raise InputError(f"{source} is not the reference that it was; run the benchmark again.")
    return reference


def _against_a_stored_reference(cell: Cell, reference: Reference) -> Row:
    plan = Plan.of(Problem.pose(cell.model, cell.data), cell.method, cell.seed, cell.options)
    posterior = Cache().fit(plan)
    row = _row(posterior, reference.grade, reference.judge(posterior))
    scores = row["log_likelihood"], reference.provenance["log_likelihood"]
    return row | {GAIN: None if None in scores else scores[0] - scores[1]}


def _row(posterior: Posterior, grade: str, entry: Mapping[str, Any]) -> Row:
    row: Row = {"certified": grade == "certified", "grade": grade}
    row |= {name: entry[name] for name in FIGURES if name in entry}
    for name in ("distance", "floor"):
        row[name] = max((v for v in entry[name].values() if v is not None), default=None)
    row["mass_covered"] = min(entry["mass_covered"].values(), default=None)
    for name in ("distance", "floor", "sd_ratio", "mass_covered"):
        row |= {f"{name}_{region}": value for region, value in entry[name].items()}
    for name in ("rank_agreement", "top_overlap", "largest_agreement"):
        row |= {f"{name}_{region}": value for region, value in entry.get(name, {}).items()}
    settings = posterior.record.settings
    if "drop_rate" in settings:
        row["drop_rate"] = max(settings["drop_rate"])
    row["cpu_seconds"] = posterior.record.cpu_seconds
    return row | {"status": posterior.record.status, "key": posterior.record.key}
