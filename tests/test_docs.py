"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import ppl_compare as pc

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
    )


@pytest.mark.parametrize(
    "example",
    [
        code
        for page in ("python", "grids", "mixture")
        for code in blocks(f"docs/{page}.md", "python")
    ],
    ids=["tour", "pytest", "grid", "mixture"],
)
def test_python_examples(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(example, names := {})
    for name in [name for name in names if name.startswith("test_")]:
        names[name]()


def test_the_model_page_shows_the_defaults(tmp_path):
    (tmp_path / "model.toml").write_text(*blocks("docs/models.md", "toml"))
    assert pc.Model.load(tmp_path / "model.toml") == pc.Model()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        assert (page.parent / path).exists()
        if anchor:
            headings = re.findall(
                r"^#+ (.*)", (page.parent / path).read_text(encoding="utf-8"), re.MULTILINE
            )
            assert anchor in [
                re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
            ]
