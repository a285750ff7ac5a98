"""A report's files, written among the user's own."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ppl_compare.errors import InputError
from ppl_compare.store import files

WRITTEN = ".report.json"  # by path, the hashes of what was written there


def write_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Replace an earlier report, but no file that anyone else wrote or has edited."""
    written: dict[str, list[str]] = {}
    with suppress(*files.DAMAGE):
        written = dict(json.loads((folder / WRITTEN).read_bytes()))
    held = {name: path for name in (*written, *contents) if (path := folder / name).is_file()}
    ours = {
        n: own
        for n, path in held.items()
        if (own := _hash(path.read_bytes())) in written.get(n, ())
    }
    for name in contents:
        if name in held and name not in ours:
            raise InputError(f"{held[name]} was written or edited by someone else; move it away.")
    # Both versions count as ours until all are written, so an interrupted report can be redone.
    hashes = {name: [_hash(each), ours.get(name)] for name, each in contents.items()}
    for name in ours.keys() - contents.keys():
        if held[name].resolve().is_relative_to(folder.resolve()):
            held[name].unlink()
    files.write_bytes(folder / WRITTEN, json.dumps(hashes).encode())
    for name, content in contents.items():
        files.write_bytes(folder / name, content)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
