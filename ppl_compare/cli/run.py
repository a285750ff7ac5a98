"""ppl-compare run and ppl-compare audit, which judge methods and store a run."""

import glob
import math
import os
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Context, Option

from ppl_compare import progress
from ppl_compare.adapters.external import is_module
from ppl_compare.api.audit import Audit, Request
from ppl_compare.api.comparison import Comparison
from ppl_compare.api.description import first_line
from ppl_compare.api.result import Result
from ppl_compare.api.selection import ALL, DEFAULT_METHODS, asks_for_all, expanded, method_labels
from ppl_compare.api.stored_run import run_in
from ppl_compare.api.worker import Worker, second_process
from ppl_compare.cli import options as o
from ppl_compare.cli import scripts
from ppl_compare.cli.status import exit_status, requirement
from ppl_compare.data import roles
from ppl_compare.data.catalogue import CATALOGUE, load_data
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.tables.files import naming, read_table
from ppl_compare.data.tables.reading import Reading
from ppl_compare.errors import InputError, noting
from ppl_compare.model.likelihoods.heteroscedastic import SCALES
from ppl_compare.model.spec import Model
from ppl_compare.posterior.record import NETWORK, REFERENCE
from ppl_compare.report.terminal import print_summary
from ppl_compare.store.cache import Cache
from ppl_compare.store.compilation import configure_jax
from ppl_compare.store.folder import Folder

RUNS, DEMO, USUAL_FOLDS = Path("runs"), "gap", 5


@o.reads_tables()
def run(
    context: Context,
    data: Annotated[
        str | None,
        Argument(metavar="[DATA]", help=f"A table in a file, or one of: {', '.join(CATALOGUE)}."),
    ] = None,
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
    folds: Annotated[
        int | None, Option(metavar="K", help="Score and calibrate on every row, out of K folds.")
    ] = None,
    group: o.Group = None,
    probes: o.Probes = None,
    shifted: o.Shifted = None,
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
    verbose: o.Verbose = False,
    task: o.Task = None,
    **reading: Any,
) -> None:
    """Fit the model by each method, judge each against HMC, and write a report."""
    names = scripts.methods(methods)
    required = [requirement(text, expanded(names)) for text in require or ()]
    if test is not None and test_fraction is not None:
        raise InputError("--test and --test-fraction exclude each other; give one.")
    if data is None:  # the demo's rows are synthetic, so it can have enough of them to test on
        data = DEMO
        if (test, test_fraction, split, folds) == (None,) * 4:
            test = f"{DEMO}-test"
    options = o.dropout_options(expanded(names), drop_rate, drop_inputs)
    configure_jax()
    with progress.shown(), second_process(names) as worker:
        network = Model.load(model).with_likelihood(likelihood)
        rows = load_data(data, target, task=task, **reading)
        comparison = Comparison.prepare(
            network,
            rows,
            test=_rows_to_test(test, rows, Reading.of(**reading)),
            test_fraction=0.1 if test_fraction is None else test_fraction,
            split=split,
            groups=group,
            folds=folds,
            **_other_sets(probes, shifted, rows, None, reading),
            methods=names,
            budget=budget,
            seed=seed,
            options=options,
            device=device,
        )
        result, folder = _stored_run(comparison, comparison, out, overwrite, worker)
    _finish(result, folder, context)
    raise typer.Exit(exit_status(result.summary, required))


@o.reads_tables(without=("category", "dates"))
def audit(
    context: Context,
    module: Annotated[
        str,
        Argument(metavar="FILE.py:NAME", help="A trained module, or a function that returns one."),
    ],
    data: Annotated[
        str | None,
        Argument(
            metavar="[DATA]", help="The rows that it was trained on: a table, or FILE.py:NAME."
        ),
    ] = None,
    target: o.Target = None,
    test: Annotated[str | None, Option(metavar="DATA", help="Rows that it has not seen.")] = None,
    output: Annotated[
        str | None, Option(metavar="FILE.py:NAME", help="A function from its output to f.")
    ] = None,
    dropout: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A submodule whose dropout is on; repeatable."),
    ] = None,
    draws: Annotated[int | None, Option(metavar="N", help="How many draws to take.")] = None,
    ignore_label: Annotated[
        int | None, Option(metavar="N", help="The label of a row that has none, besides -100.")
    ] = None,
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
    probes: o.Probes = None,
    shifted: o.Shifted = None,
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
    verbose: o.Verbose = False,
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
        rows = _rows(data, lambda: load_data(data, target, task=task, **reading))
        like = rows if isinstance(rows, Dataset) else None
        held_out = _rows(
            test,
            lambda: (
                _rows_to_test(test, like, Reading.of(**reading))
                if like
                else load_data(test, target, task=task, **reading)
            ),
        )
        for each in (rows, held_out):
            if shape and isinstance(each, Dataset):
                each.shape = _shape(shape, len(each.features))
        request = Request(
            output=_function(output) if output else None, dropout=dropout, draws=draws,
            ignore_label=ignore_label, weight_decay=weight_decay, likelihood=stated, groups=group,
            methods=others, budget=budget, seed=seed,
            **_other_sets(probes, shifted, like or held_out, target, reading),
        )  # fmt: skip
        job = Audit.prepare(_load(module), rows, held_out, request)
        result, folder = _stored_run(job, job.comparison, out, overwrite)
    _finish(result, folder, context)
    raise typer.Exit(exit_status(result.summary, required))


def _shape(text: str, columns: int) -> tuple[int, ...]:
    sizes = text.lower().replace("x", ",").replace("×", ",").strip("()[] ").split(",")
    if not all(size.strip().isdecimal() for size in sizes) or math.prod(map(int, sizes)) != columns:
        raise InputError(
            f"--shape must be sizes such as 3,32,32 whose product is the {columns:,} input "
            f"columns, not {text!r}."
        )
    return tuple(map(int, sizes))


def _rows(text: str | None, table: Callable[[], Dataset | None]) -> Any:
    """FILE.py:NAME holds rows as `audit` takes them, or a function that returns them."""
    if text is None or ".py:" not in text:
        return text and table()
    with scripts.named(text) as found:
        found = found() if callable(found) else found
    if found is None:
        raise InputError(f"{text} names nothing in that file; name the rows, or a loader of them.")
    return found


def _other_sets(
    probes: list[str] | None, shifted: list[str] | None, like: Any, target: Any, reading: Any
) -> dict[str, Any]:
    """From NAME=DATA. Without a name, a set takes its file's."""

    def sets(given: list[str] | None, table: Callable[[str], Any]) -> dict[str, Any] | None:
        found = {}
        for text in given or ():
            name, _, source = ("", "", text) if os.path.exists(text) else text.rpartition("=")  # noqa: PTH110
            if (name := name or Path(source).stem) in found:
                raise InputError(f"Two sets are called {name!r}; name each, as in NAME={source}.")
            found[name] = _rows(source, partial(table, source))
        return found or None

    def inputs(source: str) -> Any:
        if source in CATALOGUE:
            return load_data(source).inputs
        return read_table(Path(source), Reading.of(**reading))

    def labelled(source: str) -> Any:
        if isinstance(like, Dataset):
            return _rows_to_test(source, like, Reading.of(**reading))
        return load_data(source, target, **reading)

    return {"probes": sets(probes, inputs), "shifted": sets(shifted, labelled)}


def _function(text: str) -> Any:
    with scripts.named(text) as found:
        pass
    if not callable(found):
        raise InputError(f"{text} is no function; name one that takes the module's output.")
    return found


def _load(text: str) -> Any:
    with scripts.named(text) as found:
        if callable(found) and not (is_module(found) or isinstance(found, type)):
            found = found()
    if not all(map(is_module, found if found and isinstance(found, list | tuple) else [found])):
        held = "a class, which is untrained" if isinstance(found, type) else "no torch module"
        raise InputError(
            f"{text} is {held}; name a trained module, or a function that returns one."
        )
    return found


def _rows_to_test(name_or_path: str | None, train: Dataset, reading: Reading) -> Dataset | None:
    if name_or_path is None or name_or_path in CATALOGUE:
        return None if name_or_path is None else load_data(name_or_path)
    with noting() as notes:
        table = read_table(path := Path(name_or_path), reading)
        with naming(path):
            test = roles.dataset(table, train.targets, path.stem, None, like=train)
    test.notes = tuple(notes)
    return test


def _stored_run(
    job: Comparison | Audit,
    comparison: Comparison,
    out: Path | None,
    overwrite: bool,
    worker: Worker | None = None,
) -> tuple[Result, Folder]:
    """Fits that the folder already holds are reused."""
    name, network = comparison.problem.data.name, job.network if isinstance(job, Audit) else None
    folder = Folder(out or RUNS / f"{name}-{job.identity[:8]}")
    others = [] if out else [*map(Folder, sorted(RUNS.glob(f"{glob.escape(name)}-*")))]

    def run(cache: Cache) -> Result:
        if network is None:
            progress.notice(first_line(comparison.problem))
        return job.run(cache, worker)

    identity = None if overwrite else job.identity
    return run_in(folder, run, comparison, identity, network, others), folder


def _finish(result: Result, folder: Folder, context: Context) -> None:
    """It ends with the commands that would settle what is left open."""
    given = context.params
    print_summary(summary := result.summary, given["verbose"])
    print(f"Report: {folder.report}")
    labels, is_audit = (
        method_labels(given["methods"]) if given["methods"] else [],
        "audit" in summary,
    )
    own = summary["methods"].get(NETWORK) or summary["methods"].get("dropout", {})
    words = {own.get(key) for key in ("verdict", "predictive_verdict", "calibration_verdict")}
    found = summary["recommendation"]
    known = asks_for_all(labels) or found["cause"] == "passes"
    if words & {"unfaithful", *["miscalibrated"] * (not is_audit)} and not known and own["passes"]:
        kept = [label for label in labels if label not in DEFAULT_METHODS or is_audit]
        command = _again(context, folder, methods=",".join([*kept, ALL]))
        print(f"To find a faithful method, run: {command}")
    lacks_rows = any(
        (each["calibration_verdict"], each["calibration_cause"]) == ("inconclusive", "rates")
        for each in summary["methods"].values()
    )
    if (
        lacks_rows
        and summary["data"]["split"].startswith(("random", "group"))
        and not given["folds"]
    ):
        print(f"To judge every row, run: {_again(context, folder, folds=USUAL_FOLDS)}")


def _again(context: Context, folder: Folder, **changes: Any) -> str:
    """The same command, with these changes. In the same folder, so that its fits are reused."""
    given = context.params | changes | {"out": folder.path, "overwrite": True}
    words = context.command_path.split()
    for parameter in context.command.params:
        value, flag = given[str(parameter.name)], parameter.opts[0]
        if not flag.startswith("-"):
            words += [str(value)] * (value is not None)
        elif value is True:
            words.append(flag)
        elif value is not None and value != parameter.default:
            for each in value if isinstance(value, list | tuple) else [value]:
                words += [flag, str(each)]
    return shlex.join(words)
