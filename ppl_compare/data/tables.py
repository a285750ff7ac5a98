"""Tables in files: comma-separated UTF-8, with a header row."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from ppl_compare.data.dataset import Dataset, as_frame
from ppl_compare.errors import InputError, listed, unknown


def read_table(path: Path) -> pd.DataFrame:
    try:
        with path.open("rb") as file:
            header, table = _parse(file if file.seekable() else io.BytesIO(file.read()))
    except pd.errors.EmptyDataError:
        raise InputError(f"{path} is empty; give a CSV file with a header and rows.") from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror or error}; check the path."
        ) from error
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as a UTF-8 CSV file.") from None
    except ValueError as error:
        cause = " ".join(str(error).split()).removeprefix("Error tokenizing data. C error: ")
        raise InputError(
            f"{path} is not a clean CSV file ({cause}); give one header row, and as many "
            "comma-separated values in every row."
        ) from error
    table.columns = [name.strip() for name in header]
    if len(header) == 1 and any(separator in header[0] for separator in ";\t"):
        raise InputError(f"{path} is not separated by commas; save it as a comma-separated file.")
    numbers = pd.to_numeric(header, errors="coerce")
    if numbers.notna().all() and list(numbers) != list(range(len(header))):
        raise InputError(
            f"{path} begins with a row of numbers; add a header that names the columns."
        )
    if "" in table.columns:
        raise InputError(
            f"Column {list(table.columns).index('') + 1} of {path} has no name; "
            "name it, or remove it if it only numbers the rows."
        )
    if table.empty:
        raise InputError(f"{path} has a header but no rows; add some.")
    return as_frame(table, f"The columns of {path}")[0]


def _parse(file: BinaryIO) -> tuple[pd.Series, pd.DataFrame]:
    def read(**options: object) -> pd.DataFrame:
        file.seek(0)
        return pd.read_csv(file, **options)

    # Read apart, because pandas renames a repeated column, and shifts every column when the
    # first row is longer than the header.
    header = read(header=None, nrows=2, dtype=str, keep_default_na=False).iloc[0]
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.DtypeWarning)
        try:  # in pieces, which takes a third of the memory
            return header, read(skip_blank_lines=len(header) > 1)
        except pd.errors.DtypeWarning:  # the pieces disagree on what a column holds
            return header, read(skip_blank_lines=len(header) > 1, low_memory=False)


def read_dataset(
    path: Path, target: str | Sequence[str] | None, features: Sequence[str] = ()
) -> Dataset:
    """The inputs are `features`, or else every column but the targets."""
    table = read_table(path)
    if not target:
        raise InputError(
            f"Name the column to predict with --target; {path} has: {listed(table.columns)}."
        )
    targets = [target] if isinstance(target, str) else list(target)
    for name in (*targets, *features):
        if name not in table.columns:
            raise InputError(f"{path}: {unknown('column', name, table.columns)}")
    inputs = table[list(features)] if features else table.drop(columns=targets)
    if inputs.columns.empty:
        raise InputError(f"{path} has no column but the target; add at least one input.")
    try:
        return Dataset(inputs, table[targets], name=path.stem)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
