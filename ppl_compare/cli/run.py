"""ppl-compare run"""

from typing import Annotated, Any

import typer
from typer import Argument, Context, Option

from ppl_compare import progress
from ppl_compare.api.comparison import Comparison
from ppl_compare.api.helper import helping
from ppl_compare.api.selection import expanded
from ppl_compare.cli import options as o
from ppl_compare.cli import scripts
from ppl_compare.cli.running import finish, rows_to_test, stored_run
from ppl_compare.cli.status import exit_status, requirement
from ppl_compare.data.catalogue import CATALOGUE, load_data
from ppl_compare.data.tables.reading import Reading
from ppl_compare.errors import InputError
from ppl_compare.model.spec import Model
from ppl_compare.store.compilation import configure_jax


@o.reads_tables()
def run(
    context: Context,
    data: Annotated[
        str,
        Argument(metavar="[DATA]", help=f"A table in a file, or one of: {', '.join(CATALOGUE)}."),
    ] = "gap",
    target: o.Target = None,
    test: Annotated[
        str | None, Option(metavar="FILE", help="Rows to score on: a file or a data set.")
    ] = None,
    test_fraction: Annotated[
        float | None,
        Option(metavar="F", help="Otherwise, the share of rows held out.  [default: 0.1]"),
    ] = None,
    split: Annotated[
        str | None,
        Option(metavar="time:COL|group:COL", help="Hold out the latest rows, or whole groups."),
    ] = None,
    group: o.Group = None,
    model: Annotated[
        str, Option(metavar="NAME|FILE", help="A named model or a TOML file.")
    ] = "mlp-50",
    likelihood: o.Likelihood = None,
    methods: o.Methods = o.USUAL_METHODS,
    drop_rate: o.DropRate = None,
    drop_inputs: o.DropInputs = False,
    budget: o.Budget = 600,
    device: o.Device = "cpu",
    seed: Annotated[int, Option(metavar="N", help="Seeds the split and every fit.")] = 0,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    require: o.Require = None,
    task: o.Task = None,
    **reading: Any,
) -> None:
    """Fit the model by each method, judge each against HMC, and write a report."""
    names = scripts.methods(methods)
    required = [requirement(text, expanded(names)) for text in require or ()]
    if test is not None and test_fraction is not None:
        raise InputError("--test and --test-fraction exclude each other; give one.")
    options = o.dropout_options(expanded(names), drop_rate, drop_inputs)
    configure_jax()
    with progress.shown(), helping(names) as helper:
        network = Model.load(model).with_likelihood(likelihood)
        rows = load_data(data, target, task=task, **reading)
        comparison = Comparison.prepare(
            network,
            rows,
            test=rows_to_test(test, rows, Reading.of(**reading)),
            test_fraction=0.1 if test_fraction is None else test_fraction,
            split=split,
            groups=group,
            methods=names,
            budget=budget,
            seed=seed,
            options=options,
            device=device,
        )
        result, folder = stored_run(comparison, comparison, out, overwrite, helper)
    finish(result, folder, context)
    raise typer.Exit(exit_status(result.summary, required))
