"""report.html: one file, with its figures inside, that leads with the answer."""

import base64
import io

import jinja2
from matplotlib.figure import Figure

from ppl_compare.checks.fidelity.verdict import RARITY_LIMIT, VARIATION_LIMITS
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior import certificate
from ppl_compare.report import (
    comparisons,
    convergence,
    findings,
    functions,
    latex,
    predictions,
    style,
    tables,
    weights,
)
from ppl_compare.store.files import write_bytes
from ppl_compare.store.folder import Folder
from ppl_compare.store.run import Run

FIGURES = {
    "functions": functions.along_slices,
    "distance": comparisons.distances,
    "spread": comparisons.spreads,
    "weights": weights.sizes,
    "predictions": predictions.against_observed,
    "calibration": comparisons.calibration,
    "chains": convergence.chains,
    "training": convergence.training,
}


@default_errstate
def figures(run: Run) -> dict[str, Figure]:
    with style.styled():
        return {name: found for name, draw in FIGURES.items() if (found := draw(run)) is not None}


@default_errstate
def write_report(run: Run, folder: Folder) -> None:
    """Draw the figures and the page into an empty folder."""
    images = {}
    with style.styled():
        for name, figure in figures(run).items():
            figure.savefig(png := io.BytesIO(), format="png")
            write_bytes(folder.figure(name), png.getvalue())
            images[name] = {
                "data": base64.b64encode(png.getvalue()).decode(),
                "share": round(100 * figure.get_figwidth() / style.WIDTH),
            }
    page = _render("page.html.jinja", run, images=images, predicts=run.lead.method)
    write_bytes(folder.table, latex.table(run.summary).encode())
    write_bytes(folder.report, page.encode())


@default_errstate
def notebook(run: Run) -> str:
    """The answer and the first figure, with no style that could leak into the notebook."""
    with style.styled():
        functions.along_slices(run).savefig(png := io.BytesIO(), format="png", dpi=100)
    image = base64.b64encode(png.getvalue()).decode()
    return _render("notebook.html.jinja", run, image=image)


def _render(template: str, run: Run, **more: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ppl_compare.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": tables.number,
        "figure": weights.figure,
        "setting": tables.setting,
        "method": tables.title,
    }
    return environment.get_template(template).render(
        run.summary,
        summary=run.summary,
        tables=tables,
        findings=findings,
        weights=weights,
        colour=style.colour,
        rules=certificate,
        variation_limits=VARIATION_LIMITS,
        rarity_limit=RARITY_LIMIT,
        **more,
    )
