"""Progress bars and notices on standard error. Both are silent unless a caller shows them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Bar:
    """One line of progress. The total is an estimate, and may be revised."""

    display: Progress | None = None
    task: TaskID = TaskID(0)  # noqa: RUF009

    def update(self, done: float, total: float, status: str = "") -> None:
        if self.display is not None:
            self.display.update(self.task, completed=done, total=total, status=status)


@contextmanager
def shown(enabled: bool = True) -> Iterator[None]:
    """Show the progress of whatever runs inside."""
    if not enabled or _display.get() is not None:
        yield
        return
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TimeElapsedColumn(),
        TextColumn("left"),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=Console(stderr=True),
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
    display = _display.get()
    if display is None:
        yield Bar()
        return
    task = display.add_task(description, total=None, status="")
    try:
        yield Bar(display, task)
    finally:
        display.remove_task(task)


def notice(message: str) -> None:
    if (display := _display.get()) is not None:
        display.console.print(message, markup=False, highlight=False, soft_wrap=True)
