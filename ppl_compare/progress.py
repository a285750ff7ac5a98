"""Progress bars and notices on standard error. Both are silent unless a caller shows them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

_display: ContextVar[Progress | None] = ContextVar("display", default=None)


LOG_SECONDS = 60  # between lines of progress, where standard error is no terminal


class Bar:
    """One line of progress. The total is an estimate, and may be revised."""

    def __init__(self, display: Progress | None, description: str) -> None:
        self.display, self.description = display, description
        self.task = display.add_task(description, total=None, status="") if display else TaskID(0)
        self.began = self.logged = time.monotonic()

    def update(self, done: float, total: float, status: str = "") -> None:
        if self.display is None:
            return
        self.display.update(self.task, completed=done, total=total, status=status)
        if self.display.disable and done and (now := time.monotonic()) > self.logged + LOG_SECONDS:
            self.logged, left = now, (now - self.began) * max(total - done, 0) / done
            notice(f"{self.description}: {status}{', ' * bool(status)}about {left:.0f} s left")


@contextmanager
def shown(enabled: bool = True) -> Iterator[None]:
    """Show the progress of whatever runs inside."""
    if not enabled or _display.get() is not None:
        yield
        return
    console = Console(stderr=True)
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TimeElapsedColumn(),
        TextColumn("left"),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        disable=not (console.is_terminal or console.is_jupyter),
        transient=True,
        refresh_per_second=2,
    )
    token = _display.set(display)
    try:
        with display:
            yield
    finally:
        _display.reset(token)


@contextmanager
def bar(description: str) -> Iterator[Bar]:
    line = Bar(_display.get(), description)
    try:
        yield line
    finally:
        if line.display is not None:
            line.display.remove_task(line.task)


def are_shown() -> bool:
    return _display.get() is not None


def notice(message: str) -> None:
    if (display := _display.get()) is not None:
        # A log keeps each notice on one line; a terminal breaks it between words.
        display.console.print(message, markup=False, highlight=False, soft_wrap=display.disable)
