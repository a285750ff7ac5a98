"""report.html: one file, with its figures inside, that leads with the answer."""

from matplotlib.figure import Figure

from ppl_compare.checks.fidelity.verdict import RARITY_LIMIT, VARIATION_LIMITS
from ppl_compare.numerics import default_errstate
from ppl_compare.reference import certificate
from ppl_compare.report import (
    comparisons,
    convergence,
    decisions,
    findings,
    latex,
    predictions,
    style,
    tables,
    templates,
    weights,
)
from ppl_compare.report.answers import answers
from ppl_compare.store.folder import REPORT, TABLE
from ppl_compare.store.run import Run

FIGURES = {
    "functions": predictions.along_slices,
    "cost": comparisons.against_cost,
    "distance": comparisons.distances,
    "spread": comparisons.spreads,
    "weights": weights.sizes,
    "predictions": predictions.against_observed,
    "calibration": comparisons.calibration,
    "referral": decisions.risk_coverage,
    "novelty": decisions.histograms,
    "maps": decisions.maps,
    "chains": convergence.chains,
    "training": convergence.training,
}


@default_errstate
def figures(run: Run) -> dict[str, Figure]:
    with style.styled():
        return {name: found for name, draw in FIGURES.items() if (found := draw(run)) is not None}


@default_errstate
def contents(run: Run) -> dict[str, bytes]:
    """The report's files, by their paths within the folder."""
    images = templates.images(figures(run))
    best = run.summary.get("recommendation", {}).get("method")
    predicts = best if best and run.posteriors[best].prediction_cost else run.lead.method
    takes_table = bool(run.lead.prediction_cost) and (run.lead.module or {}).get("cut") is None
    page = _render(
        "page.html.jinja", run, images=images, predicts=predicts if takes_table else None
    )
    table = latex.table(run.summary)
    return templates.png_files(images) | {TABLE: table.encode(), REPORT: page.encode()}


@default_errstate
def notebook(run: Run) -> str:
    """The answer and the first figure, with no style that could leak into the notebook."""
    with style.styled():
        figure = predictions.along_slices(run) or predictions.against_observed(run)
        image = figure and templates.image(figure, templates.encoded(figure, dpi=100))["data"]
    return _render("notebook.html.jinja", run, image=image)


def _render(template: str, run: Run, **more: object) -> str:
    return templates.render(
        template,
        **run.summary,
        summary=run.summary,
        answers=answers(run.summary),
        tables=tables,
        findings=findings,
        weights=weights,
        colour=style.colour,
        rules=certificate,
        variation_limits=VARIATION_LIMITS,
        rarity_limit=RARITY_LIMIT,
        **more,
    )
