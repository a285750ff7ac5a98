"""A source's passes over batches, at the positions that are judged and in bounded memory."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ppl_compare import progress
from ppl_compare.adapters.reading import UNLABELLED, labelled
from ppl_compare.errors import InputError
from ppl_compare.model.importing.selection import INPUT
from ppl_compare.seeds import derive, generator

if TYPE_CHECKING:
    from ppl_compare.model.importing.batches import Batch, Batches
    from ppl_compare.model.importing.sources import Found, Source

MOST_VALUES = 100_000_000  # of all the draws that are kept; beyond it, the rows are sampled
MOST_WIDTH = 4_096  # of an output that is kept, unless it is the likeliest
POSITIONS, TARGETS = 256, 64  # of a row: pixels or tokens with a class, and numbers
MAPS, MAP_SIDE, MAP_VALUES = 4, 96, 10_000_000  # the rows that are shown, their size, their draws
Parts = dict[str, np.ndarray]


@dataclass(frozen=True)
class Collected:
    values: dict[tuple[str, str], np.ndarray]  # as in `Found`, each (pass, position, value)
    y: np.ndarray
    units: np.ndarray  # the row of each position
    rows: int = 0  # that were read

    def of(self, kind: str) -> Parts:
        return {name: each for (own, name), each in self.values.items() if own == kind}

    def take(self, at: np.ndarray) -> Self:
        values = {key: each[:, at] for key, each in self.values.items()}
        return replace(self, values=values, y=self.y[at], units=self.units[at])

    @property
    def size(self) -> int:
        return sum(each.size for each in self.values.values())


class Collector:
    """Where outputs have more axes, each pixel or token with a class is judged as a row."""

    def __init__(self, source: "Source", first: "Batch", ignored: Any, seed: int) -> None:
        y, self.source, self.ignored, self.seed = first.y, source, ignored, seed
        self.unlabelled, self.sampled, self.rng = 0, 0, generator(seed, "positions")
        parts = source.lead.examples[0]
        axes = {path: _class_axis(tuple(each.shape), y) for path, each in parts.items()}
        whole = y.dtype.kind in "biuf" and not (y % 1).any() and y.size > len(y)
        binary = y.ndim > 2 and {*np.unique(y[labelled(y, ignored)])} <= {0, 1}
        self.by_position = whole and (any(axes.values()) or binary)
        self.axes = {path: axis if self.by_position else None for path, axis in axes.items()}
        self.width, self.columns = y[0].size, np.arange(y[0].size)
        if not self.by_position and y.ndim > 2 and self.width > TARGETS:
            self.columns = np.sort(self.rng.permutation(self.width)[:TARGETS])
            self.sampled = TARGETS

    def collect(self, batches: "Batches", draws: int, most_rows: float = math.inf) -> Collected:
        """So many draws of each member, and a plain pass of a single module."""
        kept: list[tuple[Collected, np.ndarray]] = []
        rng, share, rows = generator(self.seed, "rows"), 1.0, 0
        with progress.bar(f"running on {batches.name}") as bar:
            for index, batch in enumerate(batches):
                bar.update(rows, max(batches.count or 0, rows + 1), f"{rows:,} rows")
                batch = self._with_positions(batch)
                if len(chosen := self._chosen(batch.y)):
                    found = self._of(batch, chosen, draws, index)
                    lots = rng.random(len(chosen))
                    lots[lots.argmin()] *= bool(kept)  # so that some row is always left
                    found = replace(found, units=rows + found.units)
                    kept.append((found.take(lots < share), lots[lots < share]))
                while sum(each.size for each, _ in kept) > MOST_VALUES and share > 1e-9:
                    share /= 2
                    kept = [(each.take(lots < share), lots[lots < share]) for each, lots in kept]
                if (rows := rows + len(batch.y)) >= most_rows:
                    break
        if not kept:
            raise InputError(f"No row of {batches.name} has a label; give labelled rows.")
        own = [each.values for each, _ in kept]
        # An output whose size varies with the batch, as hidden states do, is no prediction.
        keys = [k for k in own[0] if len({v[k].shape[2] if k in v else 0 for v in own}) == 1]
        if self.source.lead.usual[0].path not in {name for kind, name in keys if kind != INPUT}:
            raise InputError(
                f"The {self.source.name}'s outputs do not match the targets' shape "
                f"{batches.first.y.shape}; give output=, a function to the mean or the logits at "
                "each target."
            )
        y, units = (np.concatenate([getattr(c, n) for c, _ in kept]) for n in ("y", "units"))
        return Collected({k: np.hstack([v.pop(k) for v in own]) for k in keys}, y, units, rows)

    def maps(self, batch: "Batch", draws: int, width: int) -> Collected | None:
        """On an even grid of the first images, whose shape (row, height, width) `y` then has."""
        at = np.arange(batch.y.size).reshape(batch.y.shape)[:MAPS]
        at = at.reshape(len(at), *(size for size in at.shape[1:] if size > 1))
        if not self.by_position or at.ndim < 3:
            return None
        at = at[(slice(None), *(size // 2 for size in at.shape[1:-2]))]  # a volume's middle slice
        side = min(MAP_SIDE, math.isqrt(MAP_VALUES // (len(at) * draws * width)) + 1)
        step = math.ceil(max(at.shape[1:]) / side)
        found = self._of(batch, (at := at[:, ::step, ::step]).ravel(), draws, 0)
        return replace(found, y=found.y.reshape(at.shape))

    def _of(self, batch: "Batch", chosen: np.ndarray, draws: int, index: int) -> Collected:
        source, y = self.source, batch.y
        wanted = {head.path for head in source.lead.usual}

        def at_positions(found: "Found") -> dict[tuple[str, str], np.ndarray]:
            own = {key: self._outputs(each, y, chosen) for key, each in found.items()}
            return {
                (kind, name): each
                for (kind, name), each in own.items()
                if each is not None
                and (each.shape[1] <= MOST_WIDTH or (kind != INPUT and name in wanted))
            }

        every = []
        for number, member in enumerate(source.members):
            seed = derive(self.seed, "masks", index, number)
            every += member.passes(batch, draws, seed, at_positions, source.is_module)
        keys = dict.fromkeys(key for own in every for key in own)
        values = {key: np.stack([own[key] for own in every if key in own]) for key in keys}
        if self.by_position:
            return Collected(values, y.reshape(-1, 1)[chosen], chosen // y[0].size)
        targets = y.reshape(len(y), -1)
        return Collected(
            values, targets[:, self.columns] if y[0].size == self.width else targets, chosen
        )

    def _with_positions(self, batch: "Batch") -> "Batch":
        """An unlabelled batch has as many as its outputs, but for any padding."""
        if not self.by_position or batch.y.ndim > 1:
            return batch
        path = self.source.lead.usual[0].path
        shape = [*self.source.lead.draws(batch, 1)[0][path].shape]
        y = np.zeros(np.delete(shape, axis) if (axis := self.axes[path]) else shape, int)
        mask = batch.inputs.get("attention_mask") if hasattr(batch.inputs, "get") else None
        if mask is not None and tuple(mask.shape) == y.shape:
            y[mask.numpy(force=True) == 0] = UNLABELLED
        return batch._replace(y=y)

    def _chosen(self, y: np.ndarray) -> np.ndarray:
        """The flat positions in a batch's labels, or else its rows."""
        if not self.by_position:
            return np.arange(len(y))
        known = labelled(y, self.ignored).reshape(len(y), -1)
        self.unlabelled += int((~known).sum())
        # The same share of each row, so that a row weighs as its number of labels does.
        share = min(1.0, POSITIONS / known.shape[1]) if y.ndim > 2 else 1.0
        self.sampled = POSITIONS if share < 1 else self.sampled
        return np.flatnonzero(known & (self.rng.random(known.shape) < share))

    def _outputs(self, tensor: Any, y: np.ndarray, chosen: np.ndarray) -> np.ndarray | None:
        """(position, value); None for a tensor that has no value at each."""
        if len(tensor) != len(y):
            return None
        size = tensor[0].numel()
        if self.by_position:
            if axis := _class_axis(tuple(tensor.shape), y):
                tensor = tensor.movedim(axis, -1)
            elif size != y[0].size:
                return None
            tensor = tensor.reshape(y.size, -1)[chosen]
        elif len(self.columns) < self.width:
            if size != self.width:
                return None
            tensor = tensor.reshape(len(y), -1)[:, self.columns]
        tensor = tensor.reshape(len(tensor), -1).cpu()
        return (tensor if tensor.element_size() > 2 else tensor.float()).numpy().copy()


def _class_axis(shape: tuple[int, ...], y: np.ndarray) -> int:
    """The second, as torch's losses take it, or else the last; or 0 if there is none."""
    own = y.shape if y.ndim < 3 or y.shape[1] > 1 else (len(y), *y.shape[2:])
    second, last = (shape[:1] + shape[2:] == own), shape[:-1] == own
    if last and (not second or y.ndim == 2):
        return len(shape) - 1
    return int(second)
