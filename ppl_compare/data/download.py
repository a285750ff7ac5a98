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
