"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import sys
from unittest import mock

import pytest
from support import RELEASED_DOCS, ROOT

import ppl_compare as pc
from ppl_compare.api import comparison
from ppl_compare.methods import registry
from ppl_compare.store.cache import Cache

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
    )


# A page's examples follow on from each other. Each release's run too, where they differ.
EXAMPLES = {
    source: f"{release} {page}"
    for release, docs in RELEASED_DOCS.items()
    for page, source in docs["python"].items()
} | {"\n".join(found): page.name for page in PAGES if (found := blocks(page, "python"))}


@pytest.fixture(scope="module", autouse=True)
def shared_fits(tmp_path_factory):
    """The releases' examples differ little, so most of their fits are the same."""
    cache = Cache(tmp_path_factory.mktemp("fits"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(comparison, "Cache", lambda *given: Cache(*given) if given else cache)
        patch.setattr(sys.modules[pc.audit.__module__], "Cache", lambda: cache)
        yield


@pytest.mark.parametrize(
    "source",
    [pytest.param(source, id=page) for source, page in EXAMPLES.items()],
)
def test_python_examples(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(registry.REGISTERED, clear=True):
        exec(source, names := {})
        for name in [name for name in names if name.startswith("test_")]:
            names[name]()


def test_the_commands_of_the_guide_to_files(tmp_path, monkeypatch, call):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/own-file.md", "python")[0], {})
    for line in blocks("docs/own-file.md", "sh")[0].splitlines():
        assert call(*shlex.split(line, comments=True)[1:])[0] == 0


def test_each_formula_is_linked_to_a_function_that_exists():
    text = (ROOT / "docs/mathematics.md").read_text(encoding="utf-8")
    links = re.findall(r"\[`([\w.]+)`\]\((\.\./[^)]+\.py)\)", text)
    assert len(links) > 10
    for name, path in links:
        source = (ROOT / "docs" / path).read_text(encoding="utf-8")
        assert re.search(rf"(def|class) {name.rpartition('.')[2]}\b", source)


def test_the_model_page_shows_the_defaults(tmp_path):
    (tmp_path / "model.toml").write_text(blocks("docs/models.md", "toml")[0])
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
