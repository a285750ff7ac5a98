"""Public files, from the user's own folder or by a checked download into their cache."""

import gzip
import hashlib
import os
import tempfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import platformdirs

from ppl_compare import progress
from ppl_compare.errors import InputError


@dataclass(frozen=True)
class Source:
    path: str  # under the data folder
    url: str
    sha256: str | None  # of the content: unzipped, or decompressed if the path ends in .gz
    member: str | None = None  # the file's name inside a zip archive


def cache_folder() -> Path:
    return Path(os.environ.get("PPL_COMPARE_CACHE") or platformdirs.user_cache_dir("ppl-compare"))


def fetch(source: Source) -> Path:
    if folder := os.environ.get("PPL_COMPARE_DATA"):
        path = Path(folder) / source.path
        if not _is_intact(path, source):
            fault = "does not have the published content" if path.exists() else "is missing"
            raise InputError(
                f"{path} {fault}; put the file from {source.url} there, or unset "
                "PPL_COMPARE_DATA to download it."
            )
        return path
    path = cache_folder() / "data" / source.path
    if not _is_intact(path, source):
        _download(source, path)
    return path


def _download(source: Source, path: Path) -> None:
    import pooch

    progress.notice(f"Downloading {source.url}")
    by_hand = (
        f"try again, or put the file at {source.path} in the folder that PPL_COMPARE_DATA names"
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            received = Path(scratch) / "received"
            pooch.HTTPDownloader(timeout=60)(source.url, str(received), None)
            if source.member:
                with zipfile.ZipFile(received) as archive:
                    names = {PurePosixPath(name).name: name for name in archive.namelist()}
                    received = Path(archive.extract(names[source.member], Path(scratch) / "files"))
            intact = _is_intact(received, source)
            if intact:
                received.replace(path)
    except (OSError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = (
            f"HTTP {status}" if status else getattr(error, "strerror", None) or type(error).__name__
        )
        raise InputError(f"The download of {source.url} failed ({cause}); {by_hand}.") from error
    if not intact:
        raise InputError(f"{source.url} did not deliver the published content; {by_hand}.")


def _is_intact(path: Path, source: Source) -> bool:
    try:
        with gzip.open(path) if source.path.endswith(".gz") else path.open("rb") as content:
            return source.sha256 in (None, hashlib.file_digest(content, "sha256").hexdigest())  # type: ignore[arg-type]
    except (OSError, EOFError, zlib.error):
        return False


UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
MNIST = "https://ossci-datasets.s3.amazonaws.com/mnist"
GITHUB = "https://raw.githubusercontent.com"
PAPER = f"{GITHUB}/yaringal/DropoutUncertaintyCaffeModels/afd0b1c72ecf4669c0823a2458d645c2683159a3"
GPSS = f"{GITHUB}/jamesrobertlloyd/gpss-research/2a64958a018f1668f7b8eedf33c4076a63af7868"

# docs/reference/data.md gives the licences and credits.
SOURCES = {
    "boston": Source(
        "uci/housing.data",
        f"{UCI}/housing/housing.data",
        "baadf72995725d76efe787b664e1f083388c79ba21ef9a7990d87f774184735a",
    ),
    "concrete": Source(
        "uci/Concrete_Data.xls",
        f"{UCI}/concrete/compressive/Concrete_Data.xls",
        "710076c66b9ca3f8050e7942f3dcbdbe04013534daeb0077ffd3079a52d8e0c4",
    ),
    "energy": Source(
        "uci/ENB2012_data.xlsx",
        f"{UCI}/00242/ENB2012_data.xlsx",
        "0089fcffc1415e41e2ff63730cca5280efe54fc43d722dfde1b0aaa808e35dc4",
    ),
    "kin8nm": Source(
        "uci/dataset_2175_kin8nm.csv",
        "https://www.openml.org/data/get_csv/3626/dataset_2175_kin8nm.arff",
        "7b9bf0301ac936d88122557a151e1ba8f1ebc278fcf46d9f3c6d462debdbc8ad",
    ),
    "naval": Source(
        "uci/naval_data.txt",
        f"{UCI}/00316/UCI%20CBM%20Dataset.zip",
        "de0ea69da1efaab8b9655ffed828547d10dd68c1fb8c6e0163e6a988def393a6",
        member="data.txt",
    ),
    "power": Source(
        "uci/Folds5x2_pp.xlsx",
        f"{UCI}/00294/CCPP.zip",
        "ccd490981db2a2f079963b3d9f0aea30d9d338900a0285428dfc6385396f4651",
        member="Folds5x2_pp.xlsx",
    ),
    "protein": Source(
        "uci/CASP.csv",
        f"{UCI}/00265/CASP.csv",
        "4277cfcb4e91a181746cbc654f001b57951c9e6a80f4f795fdb5c807e0848f40",
    ),
    "wine": Source(
        "uci/winequality-red.csv",
        f"{UCI}/wine-quality/winequality-red.csv",
        "4a402cf041b025d4566d954c3b9ba8635a3a8a01e039005d97d6a710278cf05e",
    ),
    "yacht": Source(
        "uci/yacht_hydrodynamics.data",
        f"{UCI}/00243/yacht_hydrodynamics.data",
        "00dfecc0fc01ddd4c90b558a3ac11b246df8ebcfea130724223475a9a67f0ea1",
    ),
    "year": Source(
        "uci/YearPredictionMSD.txt",
        "https://archive.ics.uci.edu/static/public/203/yearpredictionmsd.zip",
        None,  # no checksum is on record; its shape is checked when it is read
        member="YearPredictionMSD.txt",
    ),
    "co2": Source(
        "co2/train.h5",
        f"{PAPER}/co2_regression/data/train.h5",
        "5e872111e517ac619350009fe3b9b5e2752ad52b4cf0086ec53b33db4c32417b",
    ),
    "mauna-loa": Source(
        "co2/03-mauna2003.mat",
        f"{GPSS}/data/tsdlr/03-mauna2003.mat",
        "7e3bd4b11d9cbf3ccbd4ea095811b7f6a7afde0c92ba24e98e7700eefb77f0bb",
    ),
    "solar": Source(
        "solar/train.h5",
        f"{PAPER}/solar_regression/data/train.h5",
        "b6ee46f254c1272987f590a36f9fb43c5f64fb8cdac8c0065b99793c868bdd08",
    ),
    "solar-test": Source(
        "solar/test.h5",
        f"{PAPER}/solar_regression/data/test.h5",
        "fb9e9199f05dd2e493b0d10dad2fa41b5015afd2d61c2d83f6857e7cb97b5e76",
    ),
    "train-images": Source(
        "mnist/train-images-idx3-ubyte.gz",
        f"{MNIST}/train-images-idx3-ubyte.gz",
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    ),
    "train-labels": Source(
        "mnist/train-labels-idx1-ubyte.gz",
        f"{MNIST}/train-labels-idx1-ubyte.gz",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    ),
    "t10k-images": Source(
        "mnist/t10k-images-idx3-ubyte.gz",
        f"{MNIST}/t10k-images-idx3-ubyte.gz",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    ),
    "t10k-labels": Source(
        "mnist/t10k-labels-idx1-ubyte.gz",
        f"{MNIST}/t10k-labels-idx1-ubyte.gz",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
}
