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


def saved(figures: Mapping[str, Figure], path: Callable[[str], Path]) -> dict[str, Any]:
    """Write each as a PNG, and return what a page needs to show it."""
    images = {}
    for name, figure in figures.items():
        with style.styled():
            write_bytes(path(name), png := encoded(figure))
        images[name] = image(figure, png)
    return images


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
