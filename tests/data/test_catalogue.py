"""The named data sets, and downloads from a server on loopback."""

import gzip
import hashlib
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import ppl_compare as pc
from ppl_compare.data import catalogue
from ppl_compare.data.download import Source, fetch

CONTENT = b"x,y\n1,2\n"
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()


@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [
        ("gap", (200, 1), 0),
        ("moons", (200, 2), 2),
        ("diabetes", (442, 10), 0),
        ("breast-cancer", (569, 30), 2),
        ("iris", (150, 4), 3),
        ("digits", (1797, 64), 10),
    ],
)
def test_sets_that_need_no_download(name, shape, classes, monkeypatch, tmp_path):
    monkeypatch.setenv("PPL_COMPARE_DATA", str(tmp_path))
    data = pc.load_data(name)
    assert data.x.shape == shape
    assert (len(np.unique(data.y)) if data.categorical else 0) == classes


@pytest.mark.parametrize(
    ("name", "shape", "target_mean"),
    [
        ("boston", (506, 13), 22.53),
        ("concrete", (1_030, 8), 35.82),
        ("energy", (768, 8), 22.31),
        ("kin8nm", (8_192, 8), 0.7143),
        ("naval", (11_934, 16), 0.975),
        ("power", (9_568, 4), 454.37),
        ("protein", (45_730, 9), 7.749),
        ("wine", (1_599, 11), 5.636),
        ("yacht", (308, 6), 10.495),
    ],
)
def test_uci_sets(public_data, name, shape, target_mean):
    data = pc.load_data(name)
    assert (data.x.shape, data.categorical) == (shape, False)
    assert data.y.mean() == pytest.approx(target_mean, rel=1e-3)


def test_the_papers_other_sets(public_data):
    assert [len(pc.load_data(name)) for name in ("co2", "co2-test", "solar", "solar-test")] == [
        272,
        273,
        275,
        100,
    ]
    digits = pc.load_data("mnist-test")
    assert (digits.x.shape, digits.x.max(), digits.categorical) == ((10_000, 784), 1, True)
    assert digits.y[:4, 0].tolist() == [7, 2, 1, 0]


def test_the_later_co2_record_is_under_the_papers_transform(public_data):
    x, y = catalogue._co2_record()
    paper = pc.load_data("co2")
    np.testing.assert_allclose(x[:272], paper.x, atol=1e-6)
    np.testing.assert_allclose(y[:272], paper.y[:, 0], atol=1e-4)


@pytest.fixture
def origin(tmp_path, monkeypatch):
    """A folder, and the address at which it is served."""
    monkeypatch.delenv("PPL_COMPARE_DATA", raising=False)
    monkeypatch.setenv("PPL_COMPARE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (served := tmp_path / "served").mkdir()
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield served, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_download_is_cached_and_mended(origin):
    served, address = origin
    (served / "a.csv").write_bytes(CONTENT)
    source = Source("uci/a.csv", f"{address}/a.csv", CHECKSUM)
    fetch(source).write_bytes(b"damaged")
    assert fetch(source).read_bytes() == CONTENT
    (served / "a.csv").unlink()
    assert fetch(source).read_bytes() == CONTENT


def test_the_content_is_checked_not_its_archive(origin):
    served, address = origin
    with zipfile.ZipFile(served / "a.zip", "w") as archive:
        archive.writestr("Some Folder/data.txt", CONTENT)
        archive.writestr("__MACOSX/Some Folder/._data.txt", b"other")
    (served / "a.gz").write_bytes(gzip.compress(CONTENT, compresslevel=1))
    assert fetch(Source("a.txt", f"{address}/a.zip", CHECKSUM, "data.txt")).read_bytes() == CONTENT
    assert (
        gzip.decompress(fetch(Source("a.gz", f"{address}/a.gz", CHECKSUM)).read_bytes()) == CONTENT
    )


@pytest.mark.parametrize(
    ("name", "member", "message"),
    [
        ("absent", None, "HTTP 404"),
        ("page", None, "published content"),
        ("page", "data.txt", "BadZipFile"),
    ],
)
def test_a_failed_download_says_what_to_do_and_leaves_nothing(
    origin, name, member, message, tmp_path
):
    served, address = origin
    (served / "page").write_text("<html>We have moved.</html>")
    with pytest.raises(pc.InputError, match=f"{message}.*PPL_COMPARE_DATA"):
        fetch(Source("a.csv", f"{address}/{name}", CHECKSUM, member))
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_data_folder_is_checked_too(tmp_path, monkeypatch):
    monkeypatch.setenv("PPL_COMPARE_DATA", str(tmp_path))
    with pytest.raises(pc.InputError, match="is missing"):
        pc.load_data("yacht")
    (tmp_path / "uci").mkdir()
    (tmp_path / "uci/yacht_hydrodynamics.data").write_bytes(CONTENT)
    with pytest.raises(pc.InputError, match="published content"):
        pc.load_data("yacht")
