"""What the studies share: their command line, their grid, their stored work and their tables."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import joblib
import pandas as pd
import typer
from internals import cores

import ppl_compare as pc

ROOT = Path(__file__).resolve().parents[1]
SEEDS = (0, 1, 2)
BUDGET, NARROW_BUDGET = 480, 90  # seconds
RATES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7)  # those that dropout tunes over
AT_ONCE = 4  # splits, after which the table is written
QUICK = {"hmc": {"draws": 60}, "other": {"max_steps": 20, "draws": 100}}
DIAGNOSTICS = ("rhat_max", "ess_bulk_min", "draws")
KEPT_COLUMNS = (
    "dataset", "model", "method", "seed", "certified", "converged", "verdict",
    "predictive_verdict", "distance", "floor", "drop_rate", "log_likelihood",
)  # fmt: skip


@dataclass(frozen=True)
class Study:
    quick: bool
    work: Path  # fits, shared by all the studies
    results: Path
    workers: int = 1
    scheduler: str | None = None

    @property
    def seeds(self) -> Sequence[int]:
        return SEEDS[:1] if self.quick else SEEDS

    def grid(
        self, data: Any, models: Any, methods: Mapping[str, Mapping[str, Any]], **more: Any
    ) -> pd.DataFrame:
        """`pc.grid` on split 0, with a label and options for each method."""
        options = {
            label: {**own, **QUICK["hmc" if label == "hmc" else "other"]} if self.quick else own
            for label, own in methods.items()
        }
        table = pc.grid(
            data,
            folder=self.work,
            models=models,
            methods=list(methods),
            options=options,
            workers=None if self.scheduler else self.workers,
            scheduler=self.scheduler,
            progress=not self.quick,
            **{"seeds": self.seeds, **more},
        )
        if len(failed := table["error"].dropna()):
            sys.exit(f"{len(failed)} cells failed. The first: {failed.iloc[0]}")
        return table

    def batches(self, splits: list[int]) -> list[list[int]]:
        """A few at a time, so that a stopped study keeps its rows. A cluster takes them all."""
        size = max(AT_ONCE, len(splits) if self.scheduler else 2 * self.workers)
        return [splits[first : first + size] for first in range(0, len(splits), size)]

    def path(self, row: Any) -> Path:
        """Of the fit behind a row of a grid."""
        return self.work / "fits" / f"{row.key}.nc"

    def fit(self, row: Any) -> pc.Posterior:
        return pc.load_posterior(self.path(row))

    def each(self, work: Callable[..., Any], jobs: Iterable[Sequence[Any]]) -> list[Any]:
        """`work(*job)` for each job. Answers are stored until any code behind them changes."""
        sources = {*Path(pc.__file__).parent.rglob("*.py"), *ROOT.glob("models/*.toml")}
        for module in [*sys.modules.values()]:
            if (path := Path(vars(module).get("__file__") or "")).is_relative_to(ROOT / "studies"):
                sources.add(path)
        code = joblib.hash(sorted(path.read_text(encoding="utf-8") for path in sources))
        stored = joblib.Memory(self.work / "answers" / code, verbose=0).cache(work)
        return joblib.Parallel(self.workers)(joblib.delayed(stored)(*job) for job in jobs)

    def write(self, name: str, rows: Any) -> None:
        self.results.mkdir(parents=True, exist_ok=True)
        path = self.results / f"{name}.csv"
        pd.DataFrame(rows).to_csv(path, index=False, float_format="%.4g", lineterminator="\n")
        print(f"Wrote {path}", file=sys.stderr)


def budget(model: pc.Model) -> int:
    """A narrow network is quick to sample, unless its modes lie apart, and then time is no help."""
    return NARROW_BUDGET if max(model.hidden) <= 10 else BUDGET


def training_rows(data: pc.Dataset) -> pc.Dataset:
    """Those that a grid fits."""
    return pc.published_split(data, 0)[0]


def with_test_rows(rows: int) -> int:
    """How many rows leave so many for training."""
    return next(total for total in range(rows + 1, 2 * rows) if round(0.9 * total) == rows)


def at_rates(rates: Iterable[float]) -> dict[str, dict[str, Any]]:
    return {f"dropout at {rate}": {"method": "dropout", "drop_rate": rate} for rate in rates}


def verdict_columns(table: pd.DataFrame) -> pd.DataFrame:
    by_region = table.filter(regex="^(distance|sd_ratio)_").columns
    return table.reindex(columns=[*KEPT_COLUMNS, *by_region])


def diagnostics(fit: pc.Posterior) -> dict[str, Any]:
    """What stands behind HMC's certificate. Other fits have none."""
    certificate = getattr(fit, "certificate", None)
    return {name: getattr(certificate, name) for name in DIAGNOSTICS} if certificate else {}


def labels(row: Any) -> dict[str, Any]:
    return {name: getattr(row, name) for name in KEPT_COLUMNS[:6]}


def main(run: Callable[..., None]) -> None:
    """Any keywords of `run`, after the study, are options too."""

    def command(
        quick: Annotated[bool, typer.Option("--quick", help="Only show that it runs.")] = False,
        work: Annotated[Path, typer.Option(help="Where fits are kept.")] = ROOT / "runs/studies",
        workers: Annotated[int, typer.Option(help="Local processes.")] = cores(),
        scheduler: Annotated[
            str | None, typer.Option(help="A Dask scheduler, for the fits.")
        ] = None,
        **own: Any,
    ) -> None:
        results = work / "quick" if quick else ROOT / "studies/results"
        run(Study(quick, work, results, workers, scheduler), **own)

    shared, own = ([*inspect.signature(each).parameters.values()] for each in (command, run))
    command.__signature__ = inspect.Signature([*shared[:-1], *own[1:]])  # type: ignore[attr-defined]
    paragraphs = str(sys.modules[run.__module__].__doc__).split("\n\n")
    command.__doc__ = "\n\n".join(" ".join(each.split()) for each in paragraphs)
    typer.run(command)
