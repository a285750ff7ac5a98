"""The files of the report of a grid, or of a benchmark."""

import pandas as pd
from matplotlib.figure import Figure

from ppl_compare.numerics import default_errstate
from ppl_compare.report import grid_figures, grid_tables, latex, leaderboard, style, templates


def figures(table: pd.DataFrame) -> dict[str, Figure]:
    if not leaderboard.is_benchmark(table):
        return grid_figures.figures(table)
    every = grid_tables.finished(leaderboard.beside_the_stored(table))
    with style.paper():
        return {"leaderboard": grid_figures.ranking(every)} if len(every) else {}


@default_errstate
def contents(table: pd.DataFrame) -> dict[str, bytes]:
    """By their paths within the folder."""
    found, images, tables = {}, {}, leaderboard.tables_of(table)
    with style.paper():
        for name, figure in figures(table).items():
            found[f"figures/{name}.pdf"] = templates.encoded(
                figure, "pdf", metadata={"CreationDate": None}
            )
            images[name] = templates.image(figure, templates.encoded(figure, dpi=300))
            images[name]["share"] = 100 if figure.get_figwidth() == style.PAGE else 55
    page = templates.render(
        "grid.html.jinja",
        table=table,
        is_benchmark=leaderboard.is_benchmark(table),
        failed=table.dropna(subset="error").to_dict("records"),
        problems=table.groupby(grid_tables.PROBLEM).ngroups,
        tables={name: each._replace(text=latex.signed(each.text)) for name, each in tables.items()},
        images=images,
        is_best=grid_tables.is_best,
        limits=grid_figures,
    )
    tex = latex.booktabs(dict(tables.values()))
    return found | {"table.tex": tex.encode(), "report.html": page.encode()}
