"""ppl-compare audit"""

import math
from typing import Annotated, Any

import typer
from typer import Argument, Context, Option

from ppl_compare import progress
from ppl_compare.api.audit import Audit
from ppl_compare.api.external import is_module
from ppl_compare.api.selection import expanded
from ppl_compare.cli import options as o
from ppl_compare.cli import scripts
from ppl_compare.cli.running import finish, rows_to_test, stored_run
from ppl_compare.cli.status import exit_status, requirement
from ppl_compare.data.catalogue import load_data
from ppl_compare.data.tables.reading import Reading
from ppl_compare.errors import InputError
from ppl_compare.model.likelihoods.heteroscedastic import SCALES
from ppl_compare.posterior.record import NETWORK, REFERENCE
from ppl_compare.store.compilation import configure_jax


@o.reads_tables(without=("category", "dates"))
def audit(
    context: Context,
    module: Annotated[
        str,
        Argument(metavar="FILE.py:NAME", help="A trained module, or a function that returns one."),
    ],
    data: Annotated[str, Argument(metavar="DATA", help="The rows that it was trained on.")],
    target: o.Target = None,
    test: Annotated[str | None, Option(metavar="FILE", help="Rows that it has not seen.")] = None,
    weight_decay: Annotated[
        float | None, Option(metavar="W", help="As SGD or Adam took it; not AdamW's.")
    ] = None,
    likelihood: Annotated[
        str | None, Option(metavar="KIND", help="By default it follows from the outputs.")
    ] = None,
    scale: Annotated[
        str | None, Option(metavar="KIND", help=f"What a second head gives: {', '.join(SCALES)}.")
    ] = None,
    noise_sd: Annotated[
        float | None, Option(metavar="SD", help="The noise, if it is known.")
    ] = None,
    shape: Annotated[
        str | None, Option(metavar="N,N,…", help="Of one row of inputs, such as 3,32,32.")
    ] = None,
    group: o.Group = None,
    methods: Annotated[
        str,
        Option(
            metavar="LIST", help="Others to fit and judge beside it; or all, for a recommendation."
        ),
    ] = "",
    budget: o.Budget = 600,
    seed: Annotated[int, Option(metavar="N", help="Seeds the masks and every fit.")] = 0,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    require: o.Require = None,
    task: o.Task = None,
    **reading: Any,
) -> None:
    """Judge a trained torch module's MC dropout, and write a report. FILE.py is run."""
    others = scripts.methods(methods) if methods else []
    required = [
        requirement(text, [NETWORK, *expanded(others, ()), REFERENCE]) for text in require or ()
    ]
    stated = {
        "kind": likelihood or (scale and "heteroscedastic"),
        "scale": scale,
        "noise_sd": noise_sd,
    }
    stated = {key: value for key, value in stated.items() if value is not None}
    configure_jax()
    with progress.shown():
        rows = load_data(data, target, task=task, **reading)
        rows.shape = _shape(shape, len(rows.features)) if shape else rows.shape
        held_out = rows_to_test(test, rows, Reading.of(**reading))
        job = Audit.prepare(
            _load(module), rows, held_out, weight_decay, stated, None, group, others, budget, seed
        )
        result, folder = stored_run(job, job.comparison, out, overwrite)
    finish(result, folder, context)
    raise typer.Exit(exit_status(result.summary, required))


def _shape(text: str, columns: int) -> tuple[int, ...]:
    sizes = text.lower().replace("x", ",").replace("×", ",").strip("()[] ").split(",")
    if not all(size.strip().isdecimal() for size in sizes) or math.prod(map(int, sizes)) != columns:
        raise InputError(
            f"--shape must be sizes such as 3,32,32 whose product is the {columns:,} input "
            f"columns, not {text!r}."
        )
    return tuple(map(int, sizes))


def _load(text: str) -> Any:
    with scripts.named(text) as found:
        if callable(found) and not (is_module(found) or isinstance(found, type)):
            found = found()
    if not is_module(found):
        held = "a class, which is untrained" if isinstance(found, type) else "no torch module"
        raise InputError(
            f"{text} is {held}; name a trained module, or a function that returns one."
        )
    return found
