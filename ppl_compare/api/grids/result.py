"""A stored grid: its summaries, its report, and any one of its comparisons."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ppl_compare.api.grids import axes
from ppl_compare.api.grids.cell import LABELS
from ppl_compare.api.judging import Judging
from ppl_compare.api.result import Result
from ppl_compare.checks.finding import Split
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.probes import make_probes
from ppl_compare.data.splits import published_split
from ppl_compare.errors import InputError, listed, require_count, unknown
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.floor import TOLERANCE
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import DROPOUT, REFERENCE
from ppl_compare.report import grid_tables, leaderboard
from ppl_compare.store.folder import GRID, Folder
from ppl_compare.store.grid_folder import GridFolder
from ppl_compare.store.keys import digest
from ppl_compare.store.posteriors import read_posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class GridResult:
    """What `load` returns for the folder of a grid or a benchmark. `table` has a row a cell."""

    table: pd.DataFrame
    folder: Path

    @property
    def means(self) -> pd.DataFrame:
        """By data set, model and method: each figure's mean, and its standard error as NAME_se."""
        return grid_tables.means(self.table)

    @property
    def verdicts(self) -> pd.DataFrame:
        """By data set, model and method: how many cells have each verdict."""
        return grid_tables.verdicts(self.table)

    def differences(self, figure: str = "log_likelihood") -> pd.DataFrame:
        """For each pair, `method` less `other` in a column of `table`, on the cells they share."""
        if figure not in (
            known := [*self.table.select_dtypes("number").columns.difference(LABELS)]
        ):
            raise unknown("figure", figure, known)
        return grid_tables.differences(self.table, figure)

    @default_errstate
    def plot(self) -> dict[str, "Figure"]:
        """The report's figures by name. pyplot does not manage them; save one with `savefig`."""
        from ppl_compare.report.grid_page import figures

        return figures(self.table)

    def save(self, folder: str | Path | None = None) -> Path:
        """Write report.html, table.tex and figures/*.pdf; return the first's path.

        Args:
            folder: by default the grid's. A file that you wrote or edited is never replaced.
        """
        from ppl_compare.report.grid_page import contents

        target = Folder(self.folder if folder is None else Path(folder))
        with target.claimed(), target.replacing() as new:
            target.require_room(GRID, None)
            new.write(contents(self.table))
        return target.report

    @default_errstate
    def cell(
        self, data: Any, split: int = 0, model: str | None = None, seed: int | None = None
    ) -> Result:
        """Every method's stored fit to one split, as `compare` would return them.

        Args:
            data: a name, a path or a `Dataset`, as `grid` was given it; a grid stores no rows.
            split: its number.
            model, seed: as in `table`, if the grid has several.
        """
        if leaderboard.is_benchmark(self.table):
            raise InputError("A benchmark keeps no fits; use pc.fit and Reference.judge for one.")
        rows = grid_tables.finished(self.table)
        for name, value in (
            ("split", require_count("split", split, 0)),
            ("model", model),
            ("seed", seed),
        ):
            held = rows[name].unique().tolist()
            if value not in held and (value is not None or len(held) != 1):
                raise InputError(
                    f"Give a {name} that the grid has finished: {listed([*map(str, held)])}."
                )
            rows = rows if value is None else rows[rows[name] == value]
        if len(given := axes.datasets(data)) != 1:
            raise InputError("A cell has one data set; give only that one.")
        train, test = published_split(next(iter(given.values())), split)
        for _, own in rows.groupby("dataset", sort=False):
            if _saw(self._fit(own["key"].iloc[0]), train):
                return self._result(own, train, test)
        raise InputError(
            f"No cell was fitted to those rows; give one of {listed([*rows['dataset'].unique()])}, "
            "read as it was for the grid."
        )

    def _fit(self, key: str) -> Posterior:
        if not (path := GridFolder(self.folder).fits / f"{key}.nc").is_file():
            raise InputError(f"{path} is gone; run the grid in a new folder to fit it again.")
        return read_posterior(path)

    def _result(self, rows: pd.DataFrame, train: Dataset, test: Dataset) -> Result:
        fits: dict[str, Posterior] = {}
        for label, key in zip(rows["method"], rows["key"], strict=True):
            # A run names a file after each method, which a grid's labels need not allow.
            name = re.sub(r"\W+", "_", label, flags=re.ASCII).strip("_")[:36]
            if not name[:1].isalpha() or name.lower() in ("data", *map(str.lower, fits)):
                name = f"m{len(fits)}_{name}"
            fit = self._fit(key).with_rows(train)
            fits[name] = replace(fit, record=replace(fit.record, method=name))
        lead, seed = next(iter(fits.values())), int(rows["seed"].iloc[0])
        tolerance = float(rows["tolerance"].iloc[0]) if "tolerance" in rows else TOLERANCE
        train, test = lead.train or train, lead.encoding.align(test)
        probes = make_probes(lead.encoding, train.x, test.x, seed)
        judging = Judging(fits.get(REFERENCE), Split(train, test, seed), probes, tolerance)
        if any(map(judging.is_refuted_by, fits.values())) and judging.hmc:
            fits[REFERENCE] = judging.hmc
        entries = {name: judging.entry(fit) for name, fit in fits.items()}
        plain = judging.plain(fits.get(DROPOUT))
        summary = judging.summary([*fits.values()][-1], entries, {}, plain, split="given")
        summary["run"] = digest(
            [*fits], [*rows["key"]], [fit.shape for fit in fits.values()], tolerance
        )
        return Result(summary, fits, train, test, probes)

    def __repr__(self) -> str:
        return next(iter(leaderboard.tables_of(self.table).values())).text.to_string(index=False)


def _saw(fit: Posterior, train: Dataset) -> bool:
    try:
        fit.with_rows(train)
    except InputError:
        return False
    return True
