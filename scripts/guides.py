"""Run the manual's examples, and write what they print and draw into its pages.

    python scripts/guides.py [PAGE ...]

A `python` block is run, and is also saved if its first line is a comment that names a file. In an
`sh` block, the lines that call ppl-compare are run. A `text` block holds the output of the block
before it. A picture's title is the path at which the examples leave it.
"""

import contextlib
import io
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ppl_compare import cli

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted((ROOT / "docs").glob("*/*.md"))
SEQUELS = {"guides/audit.md": ("guides/report.md", "guides/next-steps.md")}
BLOCK = re.compile(r"```(python|sh)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
PICTURE = re.compile(r'\]\((\S+\.png) "(.+?)"\)')


def stories() -> Iterator[list[Path]]:
    """Pages with examples. Those of one list follow on from each other."""
    later = {ROOT / "docs" / page for pages in SEQUELS.values() for page in pages}
    for page in PAGES:
        if page not in later and "```python" in page.read_text(encoding="utf-8"):
            sequels = SEQUELS.get(page.relative_to(ROOT / "docs").as_posix(), ())
            yield [page, *(ROOT / "docs" / each for each in sequels)]


def run(pages: Sequence[Path]) -> dict[Path, str]:
    """In the working folder. Gives each page's text with today's output."""
    names: dict[str, Any] = {}

    def answered(block: re.Match[str]) -> str:
        language, source, output = block.groups()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            run_python(source, names) if language == "python" else run_commands(source)
        if output is None:
            return block[0]
        lines = "\n".join(line.rstrip() for line in printed.getvalue().strip("\n").splitlines())
        return f"```{language}\n{source}```\n\n```text\n{lines.replace(f'{Path.cwd()}/', '')}\n```"

    return {page: BLOCK.sub(answered, page.read_text(encoding="utf-8")) for page in pages}


def run_python(source: str, names: dict[str, Any]) -> None:
    if file := re.match(r"# (\w+\.py)\n", source):
        Path(file[1]).write_text(source, encoding="utf-8")
    exec(source, names)
    for name in [name for name in names if name.startswith("test_") and callable(names[name])]:
        names.pop(name)()


def run_commands(source: str) -> None:
    for line in source.splitlines():
        if line.startswith("ppl-compare "):
            try:
                cli.main(shlex.split(line, comments=True)[1:])
            except SystemExit as stop:
                if stop.code:
                    raise RuntimeError(f"{line} exited with {stop.code}.") from None


def refresh(pages: Sequence[Path]) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for page, text in run(pages).items():
            page.write_text(text, encoding="utf-8")
            for kept, drawn in PICTURE.findall(text):
                shutil.copyfile(drawn, page.parent / kept)


if __name__ == "__main__":
    os.environ["COLUMNS"] = "100"
    wanted = {Path(name).resolve() for name in sys.argv[1:]}
    for story in stories():
        if wanted & {*story} or (not wanted and story[0].parent.name == "guides"):
            refresh(story)
