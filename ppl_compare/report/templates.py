"""Pages from the package's templates, with their figures inside them."""

import base64
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from ppl_compare.report import style, tables
from ppl_compare.store.files import write_bytes


def encoded(figure: Figure, kind: str = "png", **options: Any) -> bytes:
    """Call it within the figure's style, which its ticks take as they are drawn."""
    figure.savefig(content := io.BytesIO(), format=kind, **options)
    return content.getvalue()


def image(figure: Figure, png: bytes) -> dict[str, Any]:
    share = round(100 * figure.get_figwidth() / style.WIDTH)
    return {"data": base64.b64encode(png).decode(), "share": share}


def images(figures: Mapping[str, Figure]) -> dict[str, Any]:
    """What a page needs to show each."""
    with style.styled():
        return {name: image(figure, encoded(figure)) for name, figure in figures.items()}


def write_images(drawn: Mapping[str, Any], path: Callable[[str], Path]) -> None:
    for name, each in drawn.items():
        write_bytes(path(name), base64.b64decode(each["data"]))


def render(template: str, /, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ppl_compare.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": tables.number,
        "setting": tables.setting,
        "method": tables.title,
        "percent": tables.percent,
    }
    return environment.get_template(template).render(context)
