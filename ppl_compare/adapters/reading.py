"""What a module's outputs mean. It is stated, or proved on labelled rows; or else we ask."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from ppl_compare.adapters import evidence
from ppl_compare.adapters.evidence import FEWEST_ROWS, MEANINGS, Scale, Truth
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.targets import classes_of, require_suitable
from ppl_compare.errors import InputError, listed, notify
from ppl_compare.model.importing.selection import (
    Head,
    Outputs,
    linked_outputs,
    linked_values,
    selected,
)
from ppl_compare.model.likelihoods.base import Likelihood
from ppl_compare.model.likelihoods.registry import LIKELIHOODS, read_spec
from ppl_compare.model.likelihoods.spec import LikelihoodSpec
from ppl_compare.model.namespace import NUMPY

UNLABELLED = -100  # torch's own mark
MARKS = (-1, 255)  # which others often use
MOST_ABSENT = 0.4  # of the probability, on classes that no row has


@dataclass(frozen=True)
class Reading:
    heads: tuple[Head, ...]  # the mean or the logits, and any scale
    spec: LikelihoodSpec
    links: list[str | None]
    width: int  # of the first head
    facts: Mapping[str, Any]  # for the report: how it was `settled`, and what was found

    def noting(self, **facts: Any) -> "Reading":
        return replace(self, facts={**self.facts, **facts})

    def f(self, parts: Mapping[str, np.ndarray], likelihood: Likelihood) -> np.ndarray:
        """(draw, row, function), from a module's outputs."""
        return likelihood.to_f(
            NUMPY, linked_outputs(selected(NUMPY, parts, self.heads), self.links)
        )


def labelled(y: np.ndarray, ignored: Any) -> np.ndarray:
    """Which labels (row, ...) are no mark for a missing one. Measurements have no such marks."""
    if y.dtype.kind not in "iuf":
        return y != ignored if ignored is not None else np.ones(y.shape, bool)
    marked = np.isin(y, [UNLABELLED, *[ignored] * (ignored is not None)])
    are_labels = ((y >= 0) & (y % 1 == 0) | marked).all()
    return ~marked if are_labels or ignored is not None else np.ones(y.shape, bool)


def read(outputs: Outputs, some: Dataset, rows: Dataset, given: Any) -> Reading:
    """`outputs` are at `some` of the `rows`. `given` is the user's likelihood."""
    if not all(np.isfinite(outputs.parts[head.path]).all() for head in outputs.usual):
        raise InputError(f"The {outputs.name}'s outputs are not finite; check it and its inputs.")
    spec = read_spec(given)
    if outputs.typed and spec.stated in (None, outputs.typed["kind"]):
        spec = read_spec({**outputs.typed} | spec.given)
    with np.errstate(all="ignore"):
        return _Reader(outputs, some, rows, spec).read()


@dataclass(frozen=True)
class _Reader:
    outputs: Outputs
    some: Dataset
    rows: Dataset
    spec: LikelihoodSpec

    def read(self) -> Reading:
        outputs, tested = self.outputs, len(self.some) >= FEWEST_ROWS
        if outputs.is_stated:
            found = self._with_scale(self._of(outputs.usual[0], len(outputs.usual) > 1))
            return found.noting(settled="type" if outputs.typed else "stated")
        found = self._with_order(self._with_link(self._best_head()))
        self._require_sense(found)
        found = self._with_scale(found)
        return found.noting(settled="rows" if tested else "convention", rows=len(self.some))

    # Which outputs are the mean or the logits

    def _best_head(self) -> Reading:
        """Of the tensors that could be, and of the ways to take half of one."""
        parts, usual, candidates, refusals = self.outputs.parts, self.outputs.usual, [], []
        for path in sorted(parts, key=lambda path: path != usual[0].path):
            try:
                whole = self._of(Head(path), self._could_have_scale(path))
                candidates += [self._with_link(each) for each in self._halves(whole)]
            except InputError as error:
                refusals.append(error)
        if not candidates:
            raise refusals[0]
        first, truth = candidates[0], self._truth(candidates[0])
        candidates = [each for each in candidates if self._is_like(each, first)]
        predicted = [*map(self._predicted, candidates)]
        if len(candidates) > 1 and self._kind(first).keys.keys() >= {"scale"}:
            self._refuse_quantiles(truth, predicted)
        best = int(np.argmin([truth.errors(each).mean() for each in predicted]))
        near = [i for i, each in enumerate(predicted) if not truth.prefers(predicted[best], each)]
        useful = [i for i in near if truth.is_explained_by(predicted[i])]
        by_position = first.heads[0].path.startswith("[0]") or len(parts) == 1
        if 0 in near and (
            not useful or (by_position and 0 in useful) or len(truth.y) < FEWEST_ROWS
        ):
            return first
        if others := [
            i for i in useful if not np.allclose(predicted[i], predicted[best], 1e-3, 1e-4)
        ]:
            paths = [*dict.fromkeys(f"out{candidates[i].heads[0].path}" for i in (best, *others))]
            raise self._question(
                f"Several of the {self.outputs.name}'s outputs predict the targets, "
                f"{listed(paths)}; name one",
                paths[0],
            )
        return candidates[useful[0] if useful else best]

    def _could_have_scale(self, path: str) -> bool:
        size = len(self.rows.targets)
        others = [each for each in self.outputs.parts if each != path]
        return len(self.outputs.usual) > 1 or any(self._width(each) == size for each in others)

    def _halves(self, whole: Reading) -> list[Reading]:
        """Where one tensor holds the means and the scales: each way in which it could."""
        count, (path, *_) = len(self.rows.targets), whole.heads[0]
        if "scale" not in self._kind(whole).keys or whole.width != 2 * count:
            return [whole]
        every = np.arange(2 * count)
        splits = [every.reshape(2, -1), every.reshape(-1, 2).T][: 1 + (count > 1)]
        ways = [each[::step].tolist() for each in splits for step in (1, -1)]
        heads = [tuple(Head(path, tuple(own)) for own in way) for way in ways]
        return [replace(whole, heads=own, width=count) for own in heads]

    def _of(self, head: Head, has_second: bool) -> Reading:
        """By its width and its ending alone."""
        width, ending = self._width(head.path), self.outputs.ending((head,))
        kind = self.spec.stated or self._likely_kind(width, ending, has_second)
        stated = self.spec.to_dict() | {"kind": kind}
        if "classes" in LIKELIHOODS[kind].keys.keys() - stated.keys() and self._lacks(width):
            self._require_positions(head, ending)
            stated["classes"] = width
        spec = read_spec(stated)
        link = None if self.outputs.typed else LIKELIHOODS[kind].links(spec, ending, width)[0]
        found = Reading((head,), spec, [link], width, {})
        wanted = self._truth(found).y.shape[1]
        halves = "scale" in LIKELIHOODS[kind].keys and width == 2 * wanted
        if (
            width != wanted
            and not halves
            and (width, wanted, self._has_classes(found)) != (1, 2, True)
        ):
            raise InputError(
                f"The network has {width} outputs, but a {kind} likelihood for these targets needs "
                f"{wanted}; give the columns that it was trained on, with every class, and the "
                "likelihood that matches its loss; or output=, a function to the mean or the "
                "logits."
            )
        return found

    def _likely_kind(self, width: int, ending: str | None, has_second: bool) -> str:
        """From the number of outputs beside the targets. Counts are never guessed."""
        rows = self.rows
        targets, values = len(rows.targets), np.unique(rows.y[rows.y == rows.y])
        numbers = values.dtype.kind in "iuf"
        if rows.task != "regression":
            if numbers and targets == 1 and width > 1 and len(values) not in (2, width):
                self._refuse_marks({*values.tolist()} - {*range(width)})
            labels = not numbers or rows.task or {*values} <= {0, 1}
            codes = (
                numbers and width > 1 and {*values} <= {*range(width + 1)} and len(values) <= width
            )
            named = rows.categorical and len(values) in (2, width)
            if targets == 1 and (labels or codes or named):
                return "categorical"
            if labels:
                return "categorical" if ending in ("softmax", "log_softmax") else "bernoulli"
        return "heteroscedastic" if has_second or width == 2 * targets else "gaussian"

    def _refuse_marks(self, outside: set[float]) -> None:
        if len(outside) == 1 and (mark := outside.pop()) in MARKS:
            raise InputError(
                f"The label {mark:g} is the position of none of the network's outputs. If it marks "
                f"a row with no label, give ignore_label={mark:g}; otherwise state the likelihood."
            )

    def _lacks(self, width: int) -> bool:
        """Whether the labels are numbers too few, or too seldom seen, to show its classes."""
        rows = self.rows
        if width < 2 or len(rows.targets) > 1 or rows.y.dtype.kind not in "iuf":
            return False
        seen = np.unique(rows.y)
        seldom = len(rows) > max(20, len(seen)) and len(seen) > len(rows) / 2
        return len(seen) < width or (seldom and np.array_equal(seen, range(width)))

    def _require_positions(self, head: Head, ending: str | None) -> None:
        """Its outputs show whether a label is the position of one of them."""
        outputs, y = self.outputs.parts[head.path].mean(axis=0), self.some.y[:, 0]
        seen, width = np.unique(self.rows.y), outputs.shape[1]
        found = (
            f"The network has {width:,} outputs, and the targets are {seen[0]:g} to {seen[-1]:g}"
        )
        fix = f'likelihood={{"kind": "categorical", "classes": {width}}}'
        tracks = np.square(outputs - y[:, None]).mean(axis=0).min() < y.var() / 2
        tracks &= (outputs.argmax(axis=1) == y).mean() < 1 / 2  # a logit may, too
        if tracks and not (
            self.spec.stated or self.rows.task or ending in ("softmax", "log_softmax")
        ):
            raise InputError(
                f"{found}, which an output predicts as numbers. If they are, give output=, a "
                'function to its mean; if they are classes, state the likelihood "categorical".'
            )
        if seen[0] >= 1 and len(seen) > 1:
            right, shifted = ((outputs.argmax(axis=1) == y - first).sum() for first in (0, 1))
            lead = (right - shifted) / math.sqrt(max(right + shifted, 1))  # a sign test
            # Labels that run from 1 with no gap need evidence for them; any others, none against.
            if lead < (2 if seen[-1] == len(seen) else -2):
                raise InputError(
                    f"{found}, which may count from 1. If so, subtract 1 from them; if the label 0 "
                    f"only happens to be absent, state {fix}."
                )
        chances = outputs if ending == "softmax" else softmax(outputs, axis=1)
        on_others = 1 - chances[:, np.isin(np.arange(width), seen)].sum(axis=1).mean()
        # Where each class that is there has many rows, few rows can be of any other.
        is_complete = len(self.rows) >= FEWEST_ROWS * len(seen)
        is_stated = self.spec.stated or self.outputs.is_stated
        if is_complete and on_others > MOST_ABSENT and not is_stated:
            raise InputError(
                f"{found}, yet it would give {on_others:.0%} to the other classes. If the outputs "
                "are of several members or steps, give output=, a function to one set of logits; "
                f"if they are classes, state {fix}."
            )
        if len(seen) < width and head == self.outputs.usual[0]:
            notify(
                f"The labels are taken as positions, from 0, among the network's {width:,} "
                f"outputs. The rows have {len(seen):,} of those classes."
            )

    def _refuse_quantiles(self, truth: Truth, predicted: list[np.ndarray]) -> None:
        for first, second in zip(predicted[::2], predicted[1::2], strict=False):
            if evidence.are_quantiles(truth, first, second):
                raise self._question(
                    f"The {self.outputs.name}'s two outputs lie on either side of the target, as "
                    "quantiles do, and this takes those of 2.5% and 97.5% for a normal's",
                    "(out.mean(1), (out[:, 1] - out[:, 0]) / 3.92)",
                )

    # What they are

    def _with_link(self, found: Reading) -> Reading:
        """A rate may or may not be a logarithm, and a lone output may or may not be a logit."""
        kind, (link, *_) = self._kind(found), found.links
        values = self._first(found)
        if kind.is_signed() or (self._has_classes(found) and found.width > 1):
            return found
        other = None if link else "logit" if kind.takes_labels else "log"
        rival = replace(found, links=[other])
        if self._has_classes(found):  # under a wrong order, the wrong link would do less harm
            found, rival = self._with_order(found), self._with_order(rival)
        if not self._truth(found).prefers(self._predicted(rival), self._predicted(found)):
            return found
        if other == "logit" and (values.min() < 0 or values.max() > 1):
            raise InputError(
                f"The {self.outputs.name}'s outputs are no logits: they estimate the labels 0 and "
                '1 directly, as under a squared error. State likelihood="gaussian"; or for '
                "probabilities, output=lambda out: out.clamp(0.01, 0.99).logit()."
            )
        return found if other and values.min() < 0 else rival

    def _with_order(self, found: Reading) -> Reading:
        truth, (head, *others) = self._truth(found), found.heads
        if not (better := evidence.better_order(truth, self._predicted(found))):
            return found
        order, is_plain = better
        if not is_plain:
            raise self._question(
                f"The {self.outputs.name}'s outputs seem to be in another order than the "
                f"{'sorted classes' if self._has_classes(found) else 'targets'}",
                f"out{head.path}[:, {order.tolist()}]",
            )

        def ordered(each: Head) -> Head:
            return each._replace(
                columns=tuple(np.array(each.columns or range(len(order)))[order].tolist())
            )

        flipped = head._replace(conversion="complement" if found.links[0] else "negative")
        heads = (flipped,) if found.width < len(order) else tuple(map(ordered, (head, *others)))
        return replace(found, heads=heads).noting(order=order.tolist())

    def _require_sense(self, found: Reading) -> None:
        truth, predicted, name = self._truth(found), self._predicted(found), self.outputs.name
        out = f"out{found.heads[0].path}"
        if self._kind(found).is_signed() and (fix := evidence.other_units(truth, predicted)):
            counts = ' If they are the log rates of counts, state likelihood="poisson" instead.'
            raise self._question(
                f"The {name}'s outputs are not in the targets' units, for this predicts them far "
                "better. Use the numbers of your own scaling, if it had any",
                fix.replace("out", out),
                counts * ("exp" in fix),
            )
        if not self.spec.stated and truth.is_contradicted_by(predicted):
            raise self._question(
                f"Read as they are, the {name}'s outputs predict far worse than a constant. Check "
                "that the inputs are scaled as in training. This audits it as it is",
                out,
            )

    def _with_scale(self, found: Reading) -> Reading:
        if "scale" not in self._kind(found).keys:
            return found
        found = self._halves(found)[0]
        first, count, order = found.heads[0], found.width, found.facts.get("order")
        paths = sorted(self.outputs.parts, key=lambda path: Head(path) not in self.outputs.usual)
        seconds = found.heads[1:] or [
            Head(path, tuple(order) if order and self._width(path) > 1 else None)
            for path in paths
            if path != first.path and self._width(path) in (count, 1)
        ]
        errors, stated = self._truth(found).y - self._first(found), found.spec.settings.get("scale")
        options = [
            (head, scale)
            for head in seconds
            for scale in evidence.scales(
                errors, selected(NUMPY, self.outputs.parts, (first, head))[1]
            )
            if stated in (None, scale.meaning)
        ]
        if not options:
            raise self._question(
                f"The {self.outputs.name} has no second output that could be a "
                f"{stated or 'scale'}. If its loss makes one positive, do the same here",
                "(out[0], torch.nn.functional.softplus(out[1]))",
            )
        head, scale = (
            options[0] if stated and len(seconds) == 1 else self._best_scale(options, errors)
        )
        name, conversion = MEANINGS[scale.meaning]
        spec = read_spec(found.spec.to_dict() | {"scale": name})
        heads = first, head._replace(conversion=conversion)
        if (first.columns, head.columns, conversion) == (
            *map(tuple, np.arange(2 * count).reshape(2, -1)),
            "",
        ):
            heads = (Head(first.path),)  # type: ignore[assignment]
        links = self._kind(found).links(spec, None, count)
        return replace(found, heads=heads, spec=spec, links=links).noting(scale=scale.meaning)

    def _best_scale(
        self, options: list[tuple[Head, Scale]], errors: np.ndarray
    ) -> tuple[Head, Scale]:
        best = min((scale for _, scale in options), key=lambda scale: scale.losses.mean())
        tied = [(head, scale) for head, scale in options if evidence.are_tied(best, scale)]
        unlike = [scale.meaning for _, scale in tied if not evidence.are_alike(best, scale)]
        if len(self.some) < FEWEST_ROWS or "scale" in self.spec.settings:
            return next(each for each in options if each[1] is best)
        if unlike or not evidence.fits(best, errors):
            doubt = f"could be the {best.meaning} or the {unlike[0]}" if unlike else ""
            raise self._question(
                f"The {self.outputs.name}'s second outputs "
                f"{doubt if evidence.fits(best, errors) else 'are no usual scale of its errors'}. "
                "State the likelihood's scale; or give the mean and the sd, or the mean alone",
                "(mean, sd)",
            )
        return tied[0]

    # Its parts

    def _question(self, doubt: str, body: str, more: str = "") -> InputError:
        return InputError(f"{doubt}: output=lambda out: {body}.{more}")

    def _width(self, path: str) -> int:
        return self.outputs.parts[path].shape[-1]

    def _kind(self, found: Reading) -> type[Likelihood]:
        return LIKELIHOODS[str(found.spec.kind)]

    def _has_classes(self, found: Reading) -> bool:
        return self._kind(found).takes_labels and len(self.rows.targets) == 1

    def _is_like(self, a: Reading, b: Reading) -> bool:
        return self._truth(a).y.shape == self._truth(b).y.shape and a.spec.kind == b.spec.kind

    def _truth(self, found: Reading) -> Truth:
        kind = self._kind(found)
        if classes := classes_of(self.rows, kind, found.spec.settings.get("classes")):
            return Truth(1.0 * (self.some.y == np.array(classes)), True)
        require_suitable(self.rows, kind)
        y = self.some.y.astype(float)
        # The errors of counts and amounts grow with their size.
        return Truth(y if kind.takes_labels or kind.is_signed() else np.sqrt(y), kind.takes_labels)

    def _first(self, found: Reading) -> np.ndarray:
        return selected(NUMPY, self.outputs.parts, found.heads[:1])[0].astype(float)

    def _predicted(self, found: Reading) -> np.ndarray:
        """On the scale of its `Truth`."""
        f, kind = linked_values(self._first(found), found.links[0]), self._kind(found)
        if self._has_classes(found):
            f = softmax(np.dstack([0 * f, f]) if found.width == 1 else f, axis=-1)
        elif not kind.is_signed():
            f = expit(f) if kind.takes_labels else np.exp(f.clip(max=60) / 2)
        return f.mean(axis=0)
