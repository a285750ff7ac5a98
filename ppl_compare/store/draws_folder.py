"""The folder of a comparison of bare draws: a summary, figures and a page."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ppl_compare.errors import InputError
from ppl_compare.store import files
from ppl_compare.store.folder import Folder

KIND = "draws"


def stored_summary(folder: Folder) -> dict[str, Any] | None:
    with suppress(*files.DAMAGE):
        if (summary := json.loads(folder.summary.read_bytes()))["kind"] == KIND:
            return summary
    return None


def require_room(folder: Folder, figures: Iterable[str], run: str | None) -> None:
    """With no `run`, any earlier comparison of draws may be replaced."""
    if (earlier := stored_summary(folder)) is None:
        for path in (folder.summary, folder.report, *map(folder.figure, figures)):
            if path.exists():
                raise InputError(f"{path} was not written by compare_draws; choose another folder.")
    elif run not in (None, earlier.get("run")):
        raise InputError(
            f"{folder.summary.parent} holds a comparison of other draws; choose another folder, "
            "or pass overwrite=True."
        )
