"""The events to which a predictive distribution gives a probability, such as "in the interval"."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.posterior.posterior import Posterior

LEVELS = (0.5, 0.8, 0.95, 0.99, 0.999)
HEADLINE = 0.95
TAILS = (0.025, 0.1)
REPLICATES = 1_000  # of a new observation, at the least, however few the draws
LIKELIEST = -1


class Event(NamedTuple):
    target: int
    name: str  # what the rows do, as in "80% of the rows …"
    span: tuple[float, float] = (0, 0)  # for a number: of its probability integral transform
    answer: int | None = None  # for a class, a label or a zero: its position, or `LIKELIEST`

    @property
    def level(self) -> float | None:
        """If it is a central interval."""
        low, high = self.span
        return round(high - low, 6) if 0 < low < high < 1 else None

    @property
    def is_class(self) -> bool:
        return self.answer not in (None, LIKELIEST)


class Outcomes(NamedTuple):
    stated: np.ndarray  # (row, event)
    observed: np.ndarray  # (row, event), from 0 to 1, and NaN for a blank
    predicted: np.ndarray  # (row, summary): what the rows can be sliced by, besides their inputs


class Events(ABC, Sequence[Event]):
    def __init__(self, events: list[Event], summaries: list[str]) -> None:
        self._events, self.summaries = events, summaries

    def __len__(self) -> int:
        return len(self._events)

    def __getitem__(self, index: Any) -> Any:
        return self._events[index]

    @abstractmethod
    def outcomes(self, predictive: Any, y: np.ndarray) -> Outcomes: ...

    @abstractmethod
    def by_draw(
        self, predictive: Any, events: Sequence[Event], rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """For each event, its probability or a replicate of it under each draw, (draw, row)."""


def events_of(posterior: Posterior, test: Dataset) -> Events:
    encoding = posterior.encoding
    if encoding.labels:
        rarer = int(encoding.observed(test.y).mean() <= 0.5) if encoding.classes else 1
        return Answers(encoding.targets, encoding.classes, rarer)
    (counts,) = posterior.map_predictive(test.x[:1], lambda each, _: each.chances is not None)
    return Intervals(encoding.targets, counts)


class Intervals(Events):
    def __init__(self, targets: Sequence[str], counts: bool) -> None:
        spans = {f"lie in the {100 * c:g}% interval": ((1 - c) / 2, (1 + c) / 2) for c in LEVELS}
        spans["lie below the predicted median"] = (0, 0.5)
        for tail in TAILS:
            spans[f"lie below the {1 - 2 * tail:.0%} interval"] = (0, tail)
            spans[f"lie above the {1 - 2 * tail:.0%} interval"] = (1 - tail, 1)
        suffixes = [f" of {name}" * (len(targets) > 1) for name in targets]
        events = [Event(t, n + of, s) for t, of in enumerate(suffixes) for n, s in spans.items()]
        self.zeros = len(targets) * counts  # they come last
        for t, of in enumerate(suffixes[: self.zeros]):
            events.append(Event(t, f"have a zero count{of}", answer=0))
        summaries = [f"the predicted {name}{of}" for name in ("mean", "sd") for of in suffixes]
        super().__init__(events, summaries)

    def outcomes(self, predictive: Any, y: np.ndarray) -> Outcomes:
        targets, (start, end) = [e.target for e in self], np.array([e.span for e in self]).T
        # A prediction that is not a number holds nothing, and must not pass for a blank.
        low, high = (np.nan_to_num(each, nan=1.0)[:, targets] for each in predictive.pit(y))
        # A count covers a range of the transform, and takes part in an event by its overlap.
        low = low.clip(0, 1 - 1e-12)
        high = high.clip(low + 1e-12, 1)
        share = (np.minimum(high, end) - np.maximum(low, start)).clip(0) / (high - low)
        stated = np.tile(end - start, (len(y), 1))
        if self.zeros:
            stated[:, -self.zeros :] = np.nan_to_num(predictive.chances[..., 0].mean(axis=0))
            share[:, -self.zeros :] = y == 0
        return Outcomes(
            stated,
            np.where(np.isnan(y)[:, targets], np.nan, share),
            np.hstack([predictive.mean, predictive.sd]),
        )

    def by_draw(
        self, predictive: Any, events: Sequence[Event], rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        times = -(-REPLICATES // len(predictive.f))
        new = np.concatenate([predictive.comparable(rng, predictive) for _ in range(times)])
        for event in events:
            if event.answer is None:
                low, high = np.quantile(own := new[..., event.target], event.span, axis=0)
                yield (low <= own) & (own <= high)
            else:
                yield predictive.chances[..., event.target, event.answer]


class Answers(Events):
    def __init__(self, targets: Sequence[str], classes: Sequence[Any] | None, rarer: int) -> None:
        """Of two classes, one only mirrors the other, so the `rarer` stands for both."""
        events, summaries = [], []
        for t, name in enumerate(targets):
            of = f" for {name}" * (len(targets) > 1)
            if classes is None:
                events.append(Event(t, f"have {name}", answer=1))
            else:
                tested = [rarer] if len(classes) == 2 else range(len(classes))
                events += [Event(t, f"have the class {classes[k]!r}", answer=k) for k in tested]
            events.append(Event(t, f"are predicted correctly{of}", answer=LIKELIEST))
            summaries.append(f"the largest probability{of}")
        super().__init__(events, summaries)

    def outcomes(self, predictive: Any, y: np.ndarray) -> Outcomes:
        chances, targets = np.nan_to_num(predictive.chances.mean(axis=0)), [e.target for e in self]
        asked, given = self._asked(chances, self), predictive.answers(y)[:, targets]
        return Outcomes(
            chances[np.arange(len(y))[:, None], targets, asked],
            np.where(np.isnan(given), np.nan, given == asked),
            chances.max(axis=-1),
        )

    def by_draw(
        self, predictive: Any, events: Sequence[Event], rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        chances = predictive.chances
        for event, asked in zip(events, self._asked(chances.mean(axis=0), events).T, strict=True):
            yield chances[:, np.arange(len(asked)), event.target, asked]

    @staticmethod
    def _asked(chances: np.ndarray, events: Sequence[Event]) -> np.ndarray:
        """The answer that each event is about, (row, event)."""
        answers = np.array([event.answer for event in events])
        likeliest = chances.argmax(axis=-1)[:, [event.target for event in events]]
        return np.where(answers == LIKELIEST, likeliest, answers)
