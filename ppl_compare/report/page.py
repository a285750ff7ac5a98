"""report.html: one file, with its figures inside, that leads with the answer."""

from collections.abc import Container, Mapping
from typing import Any

from matplotlib.figure import Figure

from ppl_compare.checks.fidelity.verdict import RARITY_LIMIT, VARIATION_LIMITS
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior import certificate
from ppl_compare.report import (
    comparisons,
    convergence,
    costs,
    findings,
    functions,
    latex,
    predictions,
    style,
    tables,
    templates,
    weights,
)
from ppl_compare.store.files import write_bytes
from ppl_compare.store.folder import Folder
from ppl_compare.store.run import Run

FIGURES = {
    "functions": functions.along_slices,
    "cost": costs.against_cost,
    "distance": comparisons.distances,
    "spread": comparisons.spreads,
    "weights": weights.sizes,
    "predictions": predictions.against_observed,
    "calibration": comparisons.calibration,
    "chains": convergence.chains,
    "training": convergence.training,
}


@default_errstate
def figures(run: Run, names: Container[str] | None = None) -> dict[str, Figure]:
    wanted = {name: draw for name, draw in FIGURES.items() if names is None or name in names}
    with style.styled():
        return {name: found for name, draw in wanted.items() if (found := draw(run)) is not None}


@default_errstate
def draw_images(run: Run, names: Container[str] | None = None) -> dict[str, Any]:
    return templates.images(figures(run, names))


@default_errstate
def write_report(run: Run, folder: Folder, images: Mapping[str, Any] | None = None) -> None:
    """Into an empty folder. `images` are from `draw_images`, if it has been called."""
    images = draw_images(run) if images is None else images
    templates.write_images(images, folder.figure)
    best = run.summary.get("recommendation", {}).get("method")
    predicts = best if best and run.posteriors[best].prediction_cost else run.lead.method
    page = _render("page.html.jinja", run, images=images, predicts=predicts)
    write_bytes(folder.table, latex.table(run.summary).encode())
    write_bytes(folder.report, page.encode())


@default_errstate
def notebook(run: Run) -> str:
    """The answer and the first figure, with no style that could leak into the notebook."""
    with style.styled():
        figure = functions.along_slices(run)
        image = templates.image(figure, templates.encoded(figure, dpi=100))["data"]
    return _render("notebook.html.jinja", run, image=image)


def _render(template: str, run: Run, **more: object) -> str:
    return templates.render(
        template,
        **run.summary,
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
