"""Pages from the package's templates, with their figures inside them."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import jinja2
from matplotlib.figure import Figure

from ppl_compare.report import style, tables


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


def png_files(drawn: Mapping[str, Any]) -> dict[str, bytes]:
    return {f"figures/{name}.png": base64.b64decode(each["data"]) for name, each in drawn.items()}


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
