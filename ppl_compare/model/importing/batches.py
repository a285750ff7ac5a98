"""Rows as torch users hold them: a DataLoader, a torch Dataset, or inputs and targets."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader, Dataset

from ppl_compare.errors import InputError
from ppl_compare.model.importing.masking import generators_kept, seed_all
from ppl_compare.seeds import derive

SIZE, MOST_VALUES = 512, 4_000_000  # of a batch that we make: its rows, and its inputs' values
TARGETS = ("labels", "label", "target", "future_values", "y", "Y")  # the first that a mapping has
FORMS = "a Dataset, a pair (x, y), a torch Dataset or a DataLoader"


class Batch(NamedTuple):
    inputs: Any  # a tensor, a tuple of them by position, or a mapping by keyword
    y: np.ndarray


class Batches:
    """They are read once, so a loader that shuffles cannot part a row from its label."""

    def __init__(self, rows: Any, name: str, seed: int, labelled: bool = True) -> None:
        """Unless they must be `labelled`, inputs alone will do, and each row's target is 0."""
        self.name, self.labelled = name, labelled
        self.count: int | None = None  # of the rows, about, if that is known
        if not labelled and isinstance(rows, Mapping | np.ndarray | torch.Tensor):
            rows = rows, _no_targets(rows)
        if _is_pair(rows):
            self.count, rows = len(rows[1]), _sliced(rows[0], rows[1], name)
        elif isinstance(rows, Dataset):
            rows = DataLoader(rows, 64)
        elif not isinstance(rows, Iterable) or isinstance(rows, str | np.ndarray | torch.Tensor):
            raise InputError(f"{name} must be {FORMS}, not a {type(rows).__name__}.")
        if isinstance(source := getattr(rows, "dataset", None), Sized):
            self.count = len(source)
        self._rest = self._split(_seeded(rows, seed))
        if (first := next(self._rest, None)) is None:
            raise InputError(f"{name} has no rows; if it is an iterator, it may be used up.")
        self.first = first

    def __iter__(self) -> Iterator[Batch]:
        return itertools.chain([self.first], self._rest)

    @property
    def row_shape(self) -> tuple[int, ...] | None:
        """If its inputs are one tensor."""
        inputs = self.first.inputs
        return tuple(inputs.shape[1:]) if isinstance(inputs, torch.Tensor) else None

    def as_arrays(self) -> tuple[np.ndarray, np.ndarray] | None:
        """All its inputs and targets; None if the inputs are not one tensor of one shape."""
        _, *rest = every = [*self]
        self._rest = iter(rest)
        if any(getattr(each.inputs, "shape", ())[1:] != self.row_shape for each in every):
            return None
        x = torch.cat([each.inputs.detach().cpu().double() for each in every])
        return x.numpy(), np.concatenate([each.y for each in every])

    def _split(self, batches: Iterator[Any]) -> Iterator[Batch]:
        inputs: Any
        for given in batches:
            batch = given._asdict() if {*getattr(given, "_fields", ())} & {*TARGETS} else given
            key = next((k for k in TARGETS if isinstance(batch, Mapping) and k in batch), None)
            if key:
                inputs, y = {name: batch[name] for name in batch if name != key}, batch[key]
            elif isinstance(batch, tuple | list) and len(batch) > 1 and np.ndim(batch[-1]):
                inputs, y = batch[0] if len(batch) == 2 else batch[:-1], batch[-1]
            elif getattr(batch, "y", None) is not None:  # a batch of graphs
                inputs, y = batch, batch.y
            elif not self.labelled:
                inputs = batch[0] if isinstance(batch, tuple | list) else batch
                y = _no_targets(inputs)
            else:
                held = (
                    f"the keys {', '.join(map(str, batch))}" if isinstance(batch, Mapping) else ""
                )
                raise InputError(
                    f"A batch of {self.name} has {held or 'only inputs'}; give (inputs, target), "
                    "or a mapping with the target under 'labels'."
                )
            yield Batch(tuple(inputs) if isinstance(inputs, list) else inputs, _array(y))


def on_device(inputs: Any, device: torch.device | None, dtype: torch.dtype | None) -> Any:
    """With its floats of this `dtype`, if one is given."""
    if isinstance(inputs, Mapping):
        return {key: on_device(each, device, dtype) for key, each in inputs.items()}
    if isinstance(inputs, tuple):
        return tuple(on_device(each, device, dtype) for each in inputs)
    if isinstance(inputs, torch.Tensor):
        return inputs.to(device=device, dtype=dtype if inputs.is_floating_point() else None)
    moved = inputs.to(device) if device and hasattr(inputs, "to") else None
    return inputs if moved is None else moved  # some move in place


def typed_like(x: np.ndarray, batch: Batch) -> torch.Tensor:
    inputs = dict(batch.inputs) if isinstance(batch.inputs, Mapping) else batch.inputs
    kinds = (each.dtype for each in pytree.tree_leaves(inputs) if torch.is_tensor(each))
    return torch.tensor(x, dtype=next(kinds, None), device="cpu")


def _seeded(rows: Iterable[Any], seed: int) -> Iterator[Any]:
    """Any shuffling or augmentation follows from the seed, and leaves the caller's alone."""
    batches = None
    for index in itertools.count():
        with generators_kept():
            seed_all(derive(seed, "batch", index))
            batch = next(batches := iter(rows) if batches is None else batches, None)
        if batch is None:
            return
        yield batch


def _no_targets(inputs: Any) -> np.ndarray:
    first = next(iter(inputs.values())) if isinstance(inputs, Mapping) else inputs
    return np.zeros(len(first))


def _array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)


def _is_pair(rows: Any) -> bool:
    """And no list of two batches."""
    if not (isinstance(rows, tuple | list) and len(rows) == 2):
        return False
    y = rows[1]
    return hasattr(y, "shape") or (isinstance(y, list) and all(map(np.isscalar, y)))


def _sliced(x: Any, y: Any, name: str) -> Iterator[tuple[Any, Any]]:
    def tensor(values: Any) -> torch.Tensor:
        found = values if torch.is_tensor(values) else torch.from_numpy(np.array(values))
        if len(found) != len(y):
            raise InputError(
                f"{name} has {len(found):,} rows of inputs but {len(y):,} targets; give one target "
                "for each row."
            )
        return found

    x, y = pytree.tree_map(tensor, dict(x) if isinstance(x, Mapping) else x), _array(y)
    values = sum(each[:1].numel() for each in pytree.tree_leaves(x))
    size = int(np.clip(MOST_VALUES // max(values, 1), 2, SIZE))
    for at in (slice(first, first + size) for first in range(0, len(y), size)):
        yield pytree.tree_map(itemgetter(at), x), y[at]
