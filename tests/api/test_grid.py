"""Grids: their table, how they are spread, and what they survive."""

import errno
import importlib
import io
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ppl_compare as pc
from ppl_compare import cli
from ppl_compare.api.grids import runner, workers
from ppl_compare.data.splits import published_split
from ppl_compare.methods import hmc, registry
from ppl_compare.methods.sampling.sampler import Sampler
from ppl_compare.store.posteriors import read_posterior

MODEL = pc.Model([3])
SETTINGS = {
    "models": MODEL,
    "methods": ["light", "meanfield", "hmc"],
    "splits": 2,
    "options": {
        "light": {"method": "dropout", "drop_rate": 0.05, "draws": 200, "max_steps": 1_200},
        "meanfield": {"max_steps": 100, "draws": 200},
        "hmc": {"draws": 150},
    },
}
QUICK = {
    "models": "linear",
    "methods": ["dropout"],
    "options": {"dropout": {"max_steps": 5, "draws": 5}},
}


def figures(table):
    return table.drop(columns=["seconds", "cpu_seconds"])


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


@pytest.fixture(scope="module")
def spread(line, tmp_path_factory):
    """The folder and the table of a grid run by two processes."""
    folder = tmp_path_factory.mktemp("grid")
    return folder, pc.grid({"line": line}, folder=folder, workers=2, **SETTINGS)


def test_the_table_is_tidy_and_stored(spread):
    folder, table = spread
    labels = table[["dataset", "split", "model", "method", "seed"]].to_numpy().tolist()
    assert labels == [["line", s, "mlp-3", m, 0] for s in (0, 1) for m in SETTINGS["methods"]]
    assert table["error"].isna().all()
    assert np.isfinite(table[["rmse", "log_likelihood", "distance", "floor_between"]]).all(
        axis=None
    )
    assert table["drop_rate"].dropna().tolist() == [0.05, 0.05]
    assert pd.read_csv(folder / "grid.csv")["rmse"].tolist() == pytest.approx(
        table["rmse"].tolist()
    )


def test_a_row_is_what_compare_gives(spread, line):
    train, test = published_split(line, 1)
    options = {name: SETTINGS["options"][name] for name in ("meanfield", "hmc")}
    result = pc.compare(MODEL, train, test=test, methods=list(options), options=options)
    entry = result.summary["methods"]["meanfield"]
    row = spread[1].query("split == 1 and method == 'meanfield'").iloc[0]
    assert row["log_likelihood"] == pytest.approx(entry["log_likelihood"], rel=1e-9)
    assert row["distance"] == pytest.approx(max(entry["distance"].values()), rel=1e-9)
    assert (row["verdict"], row["certified"]) == (
        entry["verdict"],
        result.summary["reference"]["certified"],
    )


@pytest.mark.parametrize(
    ("rows", "first"), [(506, [431, 115, 470]), (1_030, [87, 751, 655]), (308, [121, 115, 286])]
)
def test_the_splits_are_the_published_ones(rows, first):
    data = pc.Dataset(np.arange(rows), np.arange(rows) / 2)
    train, test = published_split(data, 0)
    assert test.x[:3, 0].tolist() == first
    assert sorted([*train.x[:, 0], *test.x[:, 0]]) == list(range(rows))
    assert published_split(data, 1)[1].x[:3, 0].tolist() != first


def test_one_process_gives_the_same_table(spread, line, tmp_path, here):
    table = pc.grid({"line": line}, folder=tmp_path, **SETTINGS)
    pd.testing.assert_frame_equal(figures(table), figures(spread[1]), check_exact=True)


def test_finished_cells_are_kept_and_damaged_ones_redone(spread, line, tmp_path, here):
    folder = shutil.copytree(spread[0], tmp_path / "copy")
    pd.testing.assert_frame_equal(pc.grid({"line": line}, folder=folder, **SETTINGS), spread[1])
    assert not here
    key = spread[1]["key"][0]
    (row,) = (path for path in (folder / "cells").iterdir() if key in path.read_text())
    row.write_text("{")
    (folder / "fits" / f"{key}.nc").write_bytes(b"torn")
    (folder / "fits" / f"{spread[1]['key'][2]}.nc").write_bytes(b"torn")
    again = pc.grid({"line": line}, folder=folder, **SETTINGS)
    assert [work.method for work in here] == ["hmc", "dropout"]
    pd.testing.assert_frame_equal(figures(again), figures(spread[1]))


def test_changed_inputs_are_never_served_an_old_fit(line, tmp_path, here):
    nudged = line.take(np.arange(len(line)))
    nudged.y[published_split(pc.Dataset(np.arange(40), line.y), 0)[0].x[0].astype(int)] += 1e-6
    changes = [
        {},
        {"data": nudged},
        {"models": {"linear": pc.Model([], prior={"bias_sd": 2})}},
        {"splits": [1]},
        {"seeds": [1]},
        {"options": {"dropout": {"max_steps": 6, "draws": 5}}},
    ]
    keys = {pc.grid(**{"data": line, "folder": tmp_path, **QUICK, **c})["key"][0] for c in changes}
    assert len(keys) == len(here) == len(changes)


@pytest.mark.filterwarnings("ignore:HMC needs")
def test_every_row_follows_its_reference_as_that_is_continued(line, tmp_path, here):
    def run(budget, methods):
        options = dict.fromkeys(methods, QUICK["options"]["dropout"])
        settings = {"models": "linear", "methods": [*methods, "hmc"], "options": options}
        return pc.grid(line, folder=tmp_path, budget=budget, **settings)

    short, long = run(1e-3, ["dropout"]), run(600, ["dropout"])
    assert (short["certified"].any(), long["certified"].all()) == (False, True)
    assert short["seconds"][0] == long["seconds"][0]
    assert run(1e-3, ["dropout", "meanfield"])["certified"].all()


def test_a_failed_cell_is_recorded_and_tried_again(line, tmp_path, here, monkeypatch):
    data = {"flat": pc.Dataset(line.x, np.ones(40)), "line": line}
    settings = {**QUICK, "methods": ["dropout", "hmc"], "folder": tmp_path}
    settings["options"] = {**QUICK["options"], "hmc": {"draws": 20}}
    with monkeypatch.context() as patch:
        patch.setattr(hmc, "fit", lambda *_: 1 / 0)
        table = pc.grid(data, **settings)
    assert table["error"][:2].str.contains("is constant").all()
    assert table["error"][3] == "Internal fault: ZeroDivisionError: division by zero"
    assert (np.isfinite(table["rmse"][2]), table["verdict"][2]) == (True, "inconclusive")
    mended = pc.grid(data, **settings)
    assert mended["distance"].notna().tolist() == [False, False, True, True]
    assert mended["seconds"][2] == table["seconds"][2]  # its fit was kept


def test_a_full_disk_loses_nothing(line, tmp_path, here, monkeypatch):
    before = pc.grid(line, folder=tmp_path, **QUICK)

    def no_room(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_room)
        with pytest.raises(pc.InputError, match=r"No space left.*intact"):
            pc.grid(line, folder=tmp_path, splits=2, **QUICK)
    assert not list(tmp_path.rglob("*.tmp"))
    assert len(pd.read_csv(tmp_path / "grid.csv")) == 1
    after = pc.grid(line, folder=tmp_path, splits=2, **QUICK)
    assert after["seconds"][0] == before["seconds"][0]
    assert after["error"].isna().all()


def test_a_ctrl_c_that_a_library_would_swallow_still_stops_the_grid(
    line, tmp_path, here, monkeypatch
):
    def careless(rows, table_of=runner.table_of):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return table_of(rows)

    monkeypatch.setattr(runner, "table_of", careless)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            pc.grid(line, folder=tmp_path, splits=3, **QUICK)
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(here) == len(pd.read_csv(tmp_path / "grid.csv")) == 1


def test_a_grid_outlasts_a_spreadsheet_that_holds_its_table_open(line, tmp_path, here, monkeypatch):
    def as_on_windows(scratch, path, replace=Path.replace):
        if path.name == "grid.csv" and path.exists():
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(scratch, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", as_on_windows)
        with pytest.warns(UserWarning, match="open in another program"):
            assert len(pc.grid(line, folder=tmp_path, splits=3, **QUICK)) == 3
    pc.grid(line, folder=tmp_path, splits=3, **QUICK)
    assert len(here) == len(pd.read_csv(tmp_path / "grid.csv")) == 3


def test_a_worker_that_dies_costs_one_cell(line, tmp_path, monkeypatch):
    def run_cell(work):
        if work.split == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return {"key": "made up", "rmse": 1.0}

    monkeypatch.setattr(workers, "run_cell", run_cell)
    table = pc.grid(line, folder=tmp_path, splits=3, workers=1, **QUICK)
    assert table["error"].str.contains("worker died", na=False).tolist() == [False, True, False]


def test_a_worker_that_grows_is_replaced_without_a_word(line, tmp_path, monkeypatch, recwarn):
    def run_cell(work):
        if work.split == 1:
            sys.ballast = np.ones(50_000_000)
            time.sleep(1.1)  # loky weighs a worker once a second
        return {"key": "made up", "rmse": float(os.getpid())}

    monkeypatch.setattr(workers, "run_cell", run_cell)
    first, grown, last = pc.grid(line, folder=tmp_path, splits=3, workers=1, **QUICK)["rmse"]
    assert first == grown != last
    assert not [each for each in recwarn if "memory leak" in str(each.message)]


def command(folder, *more):
    return ["grid", "gap", "--model", "linear", "--methods", "hmc", "--out", str(folder), *more]


def start(stack, arguments):
    # A shell's background job ignores Ctrl-C, and the command would inherit that.
    stack.callback(
        signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler)
    )
    process = subprocess.Popen(
        [sys.executable, "-m", *arguments],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )

    def end():
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.stdout.close()

    stack.callback(end)
    return process


def test_two_commands_share_a_folder_and_one_is_interrupted(tmp_path):
    arguments = ["ppl_compare", *command(tmp_path, "--splits", "3", "--workers", "1")]
    with ExitStack() as stack:
        first, second = start(stack, arguments), start(stack, arguments)
        wait_until(lambda: list(tmp_path.glob("cells/*.json")))
        os.killpg(first.pid, signal.SIGINT)
        assert first.wait() == 130
        table = pd.read_csv(io.StringIO(second.communicate()[0]))
    assert second.returncode == 0
    assert table["certified"].tolist() == [True] * 3
    for key, seconds in zip(table["key"], table["seconds"], strict=True):
        stored = read_posterior(tmp_path / "fits" / f"{key}.nc")
        assert stored.record.seconds == pytest.approx(seconds)


def test_after_kill_9_hmc_goes_on_from_its_checkpoint(line, tmp_path, here, monkeypatch):
    settings = {"models": MODEL, "methods": ["hmc"], "options": {"hmc": {"draws": 150}}}
    script = f"""
import os, numpy as np, ppl_compare as pc
from ppl_compare.methods import hmc
from ppl_compare.store import cache
from ppl_compare.api.grids import cell, workers

def write_then_die(path, posterior, write=cache.write_posterior):
    write(path, posterior)
    if posterior.record.settings["draws"]:
        path.with_name(f".{{path.name}}.half.tmp").touch()
        os.kill(os.getpid(), 9)

hmc.CHECKPOINT_SECONDS, cache.write_posterior = 0, write_then_die
workers.Processes.submit = lambda self, ticket, work: cell.run_cell(work)
data = pc.Dataset({line.x.tolist()}, {line.y.tolist()})
pc.grid(data, folder={str(tmp_path / "a")!r}, models=pc.Model([3]), methods=["hmc"],
        options={settings["options"]})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    data = pc.Dataset(line.x, line.y)
    whole = pc.grid(data, folder=tmp_path / "b", **settings)
    monkeypatch.setattr(Sampler, "_annealed", lambda *_: pytest.fail("it began again"))
    resumed = pc.grid(data, folder=tmp_path / "a", **settings)
    pd.testing.assert_frame_equal(figures(resumed), figures(whole), check_exact=True)
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_cluster_gives_the_same_table_though_a_worker_is_killed(
    spread, line, tmp_path, monkeypatch
):
    from concurrent.futures import ThreadPoolExecutor

    import distributed

    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    address = tmp_path / "scheduler.json"
    with ExitStack() as stack:
        background = stack.enter_context(ThreadPoolExecutor(1))
        start(stack, ["dask", "scheduler", *local, "--port", "0", "--scheduler-file", address])
        worker = [
            "dask",
            "worker",
            *local,
            "--no-nanny",
            "--nthreads",
            "1",
            "--scheduler-file",
            address,
        ]
        pair = {name: start(stack, [*worker, "--name", name]) for name in ("a", "b")}
        client = distributed.Client(scheduler_file=address, set_as_default=False)
        stack.enter_context(client).wait_for_workers(2, timeout=120)
        names = {at: info["name"] for at, info in client.scheduler_info()["workers"].items()}
        where = {"folder": tmp_path / "grid", "scheduler": client.scheduler.address}
        table = background.submit(pc.grid, {"line": line}, **where, **SETTINGS)
        wait_until(lambda: table.done() or list(tmp_path.glob("grid/cells/*.json")))
        busy = wait_until(lambda: [at for at, work in client.processing().items() if work], 30)
        pair[names[busy[0]]].kill()
        pd.testing.assert_frame_equal(
            figures(table.result(240)), figures(spread[1]), check_exact=True
        )
        assert len(client.nthreads()) == 1
        assert_runs_a_method_from_a_module_that_it_cannot_import(line, where, tmp_path, monkeypatch)


def assert_runs_a_method_from_a_module_that_it_cannot_import(line, where, folder, monkeypatch):
    (folder / "own_sizes.py").write_text("DRAWS = 7\n")
    (folder / "own_methods.py").write_text(
        "import numpy as np\n"
        "def zeros(*shape): return np.zeros(shape)\n"
        "def fit(joint, seed):\n"
        "    from own_sizes import DRAWS\n"
        "    return zeros(DRAWS, joint.size)\n"
    )
    monkeypatch.syspath_prepend(folder)
    try:
        pc.register_method("own", importlib.import_module("own_methods").fit)
        (row,) = pc.grid(line, models=MODEL, methods=["own"], **where).itertuples()
    finally:
        registry.REGISTERED.clear()
    assert pd.isna(row.error), row.error
    assert pc.load_posterior(where["folder"] / f"fits/{row.key}.nc").shape == (1, 7)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": []}, "data is empty"),
        ({"data": ["gap", "gap"]}, "Two of the data are called 'gap'"),
        ({"data": [np.ones(3)]}, "names, paths or Datasets"),
        ({"models": ["mlp-5"]}, "no model or file"),
        ({"methods": ["nuts"]}, "Unknown method 'nuts'"),
        ({"options": {"hmc": {"method": "dropout"}}}, "names another method"),
        ({"options": {"dropout": {"rate": 0.1}}}, "Unknown dropout option"),
        ({"options": {"vi": {}}}, "Unknown method in options"),
        ({"options": {"dropout": {"drop_rate": 1.5}}}, "below 1"),
        ({"methods": ["hmc", "a"], "options": {"a": {"method": "hmc", "budget": 5}}}, "same fit"),
        ({"device": "gpu:99"}, "no GPU"),
        ({"splits": 0}, "at least 1"),
        ({"splits": [10**9]}, "at most 9,999"),
        ({"splits": 1_000, "seeds": 1_000}, "above the limit"),
        ({"seeds": [-1]}, "at least 0"),
        ({"device": "tpu"}, "Unknown device"),
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "exclude each other"),
    ],
)
def test_bad_grids_are_refused_before_anything_is_written(changes, message, tmp_path):
    with pytest.raises(pc.InputError, match=message):
        pc.grid(**{"data": "gap", "folder": tmp_path / "grid", **changes})
    assert not list(tmp_path.iterdir())


def test_someone_elses_table_is_not_replaced(tmp_path):
    (tmp_path / "grid.csv").write_text("mine")
    with pytest.raises(pc.InputError, match="not written by a grid"):
        pc.grid("gap", folder=tmp_path)


def test_failed_cells_set_the_commands_status(tmp_path, here, capsys):
    (path := tmp_path / "short.csv").write_text("x,y\n1,0.5\n2,0.7\n3,0.2\n")
    with pytest.raises(SystemExit) as stop:
        cli.main(["grid", str(path), "--target", "y", "--methods", "hmc", "--out", str(tmp_path)])
    out, err = capsys.readouterr()
    assert stop.value.code == 2
    assert "too few" in pd.read_csv(io.StringIO(out))["error"][0]
    assert "1 of 1 cells failed" in err


def test_convolutional_models_are_told_apart_by_their_widths():
    models = [pc.Model([width], conv=[{"channels": 2, "kernel": 3}]) for width in (4, 8)]
    assert [*runner.axes.models(models)] == ["mlp-4", "mlp-8"]
