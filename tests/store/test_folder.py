"""A run's folder holds one whole run, and nothing of the user's is lost to it."""

import errno
import itertools
import os
import shutil
import zlib
from dataclasses import replace
from pathlib import Path

import pytest
import xarray as xr

import ppl_compare as pc
from ppl_compare.report import page
from ppl_compare.store import compilation, folder
from ppl_compare.store.posteriors import write_posterior

MODEL = pc.Model([])


@pytest.fixture(scope="module")
def runs(line, tmp_path_factory):
    """Two results, and a folder that holds the first."""
    options = {"meanfield": {"max_steps": 5, "draws": 20}}
    old = pc.compare(MODEL, line, methods=["gp", "meanfield"], options=options)
    new = pc.compare(MODEL, line, methods=["gp"], seed=1, options={"gp": {"draws": 20}})
    return old, new, old.save(tmp_path_factory.mktemp("old")).parent


@pytest.fixture
def stored(runs, tmp_path):
    return shutil.copytree(runs[2], tmp_path / "run")


def contents(path):
    return {each.relative_to(path): each.read_bytes() for each in path.rglob("*") if each.is_file()}


def failing_at(count, function):
    calls = itertools.count()

    def failing(*arguments):
        if next(calls) >= count:
            raise OSError(errno.ENOSPC, "No space left on device")
        return function(*arguments)

    return failing


@pytest.mark.parametrize("count", [0, 2, 7])
def test_a_full_disk_leaves_the_old_run_as_it_was(count, runs, stored, monkeypatch):
    before = contents(stored)
    monkeypatch.setattr(os, "fsync", failing_at(count, os.fsync))
    with pytest.raises(pc.InputError, match=r"No space left.*intact"):
        runs[1].save(stored, overwrite=True)
    assert contents(stored) == before


@pytest.mark.parametrize("moved", [0, 3])
def test_a_fault_while_files_are_moved_leaves_the_new_run_whole(
    moved, runs, stored, monkeypatch, call
):
    with monkeypatch.context() as patch:
        # Ten files are written first, and each of those is a move too.
        patch.setattr(Path, "replace", failing_at(10 + moved, Path.replace))
        with pytest.raises(pc.InputError, match=r"new run .* is whole"):
            runs[1].save(stored, overwrite=True)
    assert pc.load(stored).summary == runs[1].summary
    assert call("report", stored)[0] == 0
    assert {path.name for path in stored.glob("[!.]*.nc")} == {"data.nc", "gp.nc"}
    assert not (stored / folder.INCOMING).exists()
    assert pc.load(stored).summary == runs[1].summary


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    "name",
    ["gp.nc", "data.nc", "summary.json", "report.html", "table.tex", "figures/functions.png"],
)
def test_a_users_own_file_is_never_replaced(name, overwrite, runs, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(pc.InputError, match="not written by ppl-compare"):
        runs[1].save(tmp_path, overwrite=overwrite)
    assert (tmp_path / name).read_text() == "{}"


def test_nor_one_that_is_named_as_their_method(line, tmp_path):
    reference = pc.compare(MODEL, line, methods=["hmc"], options={"hmc": {"draws": 20}})
    judged = reference.judge(reference.posteriors["hmc"], "mine")
    xr.Dataset({"a": ("b", [1.0])}).to_netcdf(tmp_path / "mine.nc", engine="h5netcdf")
    before = (tmp_path / "mine.nc").read_bytes()
    for result in (None, reference):
        result and result.save(tmp_path)
        with pytest.raises(pc.InputError, match=r"mine\.nc was not written by ppl-compare"):
            judged.save(tmp_path, overwrite=True)
        assert (tmp_path / "mine.nc").read_bytes() == before


def test_a_replaced_run_takes_only_its_own_files_with_it(runs, stored, call):
    theirs = [stored / "figures/chains.png", stored / "meanfield.nc", stored / "notes.txt"]
    for path in theirs:
        path.write_bytes(b"\x89HDF mine")
    runs[1].save(stored, overwrite=True)
    assert call("report", stored)[0] == 0
    assert [path.read_bytes() for path in theirs] == [b"\x89HDF mine"] * 3
    assert not (stored / "figures/training.png").exists()


@pytest.mark.parametrize("name", ["summary.json", "gp.nc", "data.nc", "report.html"])
def test_a_changed_file_stays_until_the_user_deletes_it(name, runs, stored):
    (stored / name).write_text("torn")
    with pytest.raises(pc.InputError, match="edited"):
        runs[0].save(stored, overwrite=True, report=name == "report.html")
    (stored / name).unlink()
    runs[0].save(stored, overwrite=True, report=False)
    assert pc.load(stored).summary == runs[0].summary


def test_a_run_without_a_manifest_is_known_by_its_summary_and_its_page(runs, stored):
    (stored / folder.MANIFEST).unlink()
    shutil.copy(stored / "gp.nc", stored / "backup.nc")
    (stored / "figures/chains.png").write_text("mine")
    runs[1].save(stored, overwrite=True, report=False)
    left = {path.name for path in contents(stored)} - {".lock", folder.MANIFEST}
    assert left == {"summary.json", "data.nc", "gp.nc", "backup.nc", "chains.png"}


def test_a_manifest_reaches_nothing_outside_its_folder(runs, stored):
    shutil.copy(stored / "table.tex", outside := stored.parent / "table.tex")
    manifest = stored / folder.MANIFEST
    manifest.write_text(manifest.read_text().replace("table.tex", "../table.tex"))
    runs[1].save(stored, overwrite=True, report=False)
    assert outside.exists()


def test_a_report_that_was_skipped_is_drawn_later(runs, tmp_path, call):
    assert runs[1].save(tmp_path, report=False) == tmp_path / "summary.json"
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"summary.json", "data.nc", "gp.nc"}
    assert call("report", tmp_path)[0] == 0
    assert (tmp_path / "report.html").exists()
    runs[0].save(tmp_path, overwrite=True, report=False)
    assert not (tmp_path / "report.html").exists()


def test_a_cached_fit_is_written_again_only_if_it_has_changed(runs, tmp_path):
    fit = runs[1].posteriors["gp"]
    write_posterior(twin := tmp_path / "twin.nc", fit)
    for seconds in (fit.record.seconds, 99):
        changed = replace(fit, record=replace(fit.record, seconds=seconds))
        write_posterior(path := tmp_path / f"{seconds}.nc", changed, twin)
        assert path.samefile(twin) == (seconds != 99)
        assert pc.load_posterior(path).record.seconds == seconds


def test_the_folder_knows_every_figure():
    assert tuple(page.FIGURES) == folder.FIGURES


def test_a_half_written_compilation_is_removed(tmp_path):
    from jax._src.compilation_cache import compress_executable

    whole = compress_executable(zlib.compress(bytes(range(256))))
    for name, content in (("a", whole), ("b", whole[:-9]), ("c", b"")):
        (tmp_path / f"{name}-cache").write_bytes(content)
        compilation.remove_damaged(tmp_path)
    assert [path.name for path in tmp_path.glob("*-cache")] == ["a-cache"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_nothing_of_a_left_out_column_is_stored(line, tmp_path):
    people = {"email": [f"p{i}@example.org" for i in range(40)], "patient_id": range(7_000, 7_040)}
    data = pc.Dataset(line.inputs.assign(**people, clinic="Harley Street"), line.y)
    result = pc.compare(MODEL, data, methods=["hmc"], options={"hmc": {"draws": 20}})
    result.judge(result.posteriors["hmc"].functions(result.points).to_numpy()).save(tmp_path)
    for content in contents(tmp_path).values():
        assert b"example.org" not in content
        assert b"Harley" not in content
    for name in ("data.nc", "yours.nc"):
        with xr.open_datatree(tmp_path / name, engine="h5netcdf") as tree:
            rows = [group["x"][:, 2:] for group in tree.children.values() if "x" in group]
            assert rows
            assert all(each.isnull().all() for each in rows)
    loaded = pc.load(tmp_path)
    assert len(loaded.posteriors["yours"].predict(result.test.inputs)) == 4
    assert (
        loaded.judge(lambda table: table[["dose"]].T, "again").summary["methods"]["again"]["rmse"]
        > 0
    )
