"""The files of a grid's report."""

import pandas as pd

from ppl_compare.numerics import default_errstate
from ppl_compare.report import grid_figures, grid_tables, latex, style, templates


@default_errstate
def contents(table: pd.DataFrame) -> dict[str, bytes]:
    """By their paths within the folder."""
    found, images, tables = {}, {}, grid_tables.captioned(table)
    with style.paper():
        for name, figure in grid_figures.figures(table).items():
            found[f"figures/{name}.pdf"] = templates.encoded(
                figure, "pdf", metadata={"CreationDate": None}
            )
            images[name] = templates.image(figure, templates.encoded(figure, dpi=300))
            images[name]["share"] = 100 if figure.get_figwidth() == style.PAGE else 55
    page = templates.render(
        "grid.html.jinja",
        table=table,
        failed=table.dropna(subset="error").to_dict("records"),
        problems=table.groupby(grid_tables.PROBLEM).ngroups,
        tables={caption: latex.signed(each) for caption, each in tables.items()},
        images=images,
        text=grid_tables,
        limits=grid_figures,
    )
    return found | {"table.tex": latex.booktabs(tables).encode(), "report.html": page.encode()}
