"""The manual's examples run, its links lead somewhere, and its headlines are the studies'."""

import re
import sys
from pathlib import Path
from unittest import mock

import guides
import pandas as pd
import pytest
from support import RELEASED_DOCS, ROOT

import ppl_compare as pc
from ppl_compare.api import comparison
from ppl_compare.methods import registry
from ppl_compare.report import leaderboard
from ppl_compare.store.cache import Cache

PAGES = [*sorted(ROOT.glob("*.md")), *guides.PAGES]


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


# Each release's examples run too, where they differ from today's.
TODAYS = {"\n".join(blocks(page, "python")) for page in PAGES}
RELEASED = {
    source: f"{release} {page}"
    for release, docs in RELEASED_DOCS.items()
    for page, source in docs["python"].items()
    if source not in TODAYS
}


@pytest.fixture(scope="module", autouse=True)
def shared_fits(tmp_path_factory):
    """The releases' examples differ little, so most of their fits are the same."""
    cache = Cache(tmp_path_factory.mktemp("fits"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(comparison, "Cache", lambda *given: Cache(*given) if given else cache)
        patch.setattr(sys.modules[pc.audit.__module__], "Cache", lambda: cache)
        yield


@pytest.fixture
def empty_folder(tmp_path, monkeypatch, call, here):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(registry.REGISTERED, clear=True):
        yield


@pytest.mark.parametrize("pages", [*guides.stories()], ids=lambda pages: pages[0].name)
@pytest.mark.usefixtures("empty_folder")
def test_examples(pages):
    if "transformers" in text(pages[0]):
        require_pretrained(re.search(r'name = "(.+)"', text(pages[0]))[1])
    for page, written in guides.run(pages).items():
        assert "```text\n\n```" not in written
        for kept, drawn in guides.PICTURE.findall(written):
            assert (Path(drawn).exists(), (page.parent / kept).exists()) == (True, True)


def require_pretrained(name):
    try:
        pytest.importorskip("transformers").AutoConfig.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")


@pytest.mark.parametrize("source", RELEASED, ids=RELEASED.get)
@pytest.mark.usefixtures("empty_folder")
def test_released_examples(source):
    guides.run_python(source, {})


@pytest.mark.usefixtures("empty_folder")
def test_a_command_that_fails_fails_its_example():
    with pytest.raises(RuntimeError, match="exited with 2"):
        guides.run_commands("ppl-compare run missing.csv")


def test_the_readme_shows_the_guides_audit():
    (source,), (printed,) = blocks("README.md", "python"), blocks("README.md", "text")
    guide = "docs/guides/audit.md"
    assert {*source.splitlines()} <= {*"".join(blocks(guide, "python")).splitlines()}
    assert [printed] == blocks(guide, "text")


def headlines():
    """Each of the README's figures, in its own words, from the studies' rows."""
    uses, board, shapes = (
        pd.read_csv(ROOT / f"studies/results/{name}.csv")
        for name in ("uses", "leaderboard", "real_data")
    )
    count, fits = pd.crosstab(uses["use"], uses["verdict"]), len(uses.query("use == 'novelty'"))
    yield f"Of {fits} fits"
    for use, word in {
        "prediction": "prediction",
        "referral": "errors",
        "novelty": "novelty",
    }.items():
        yield f"{word} in {count['helps'][use]} (and lost in {count['hurts'][use]})"

    gains = pd.read_csv(ROOT / "benchmarks/results/remedies_scores.csv")
    gains = gains.groupby("peer")["gain"].mean()
    yield "{MC dropout:.3f} in test log-likelihood on MC dropout, and {temperature:.3f}".format(
        **gains
    )

    passed = (board.filter(like="verdict") == "faithful").groupby(board["method"]).sum()
    fits, ranks = board["method"].value_counts(), leaderboard.by_problem(board)["rank_agreement"]
    yield f"it matches in {passed['verdict']['dropout']} of {fits['dropout']} fits"
    yield f"its predictions match in {passed['predictive_verdict']['dropout']}"
    yield "{dropout:.2f}, against {laplace:.2f} for a Laplace".format(**ranks.mean())
    yield f"It matches in {passed['verdict']['langevin']} of those {fits['langevin']} fits"

    tested = shapes.drop_duplicates(["dataset", "model", "seed"])["mixture_verdict"]
    yield f"rejected in {(tested == 'rejected').sum()} of {len(tested)} fits"


def test_the_readmes_figures_are_the_studies():
    said = " ".join(text("README.md").split())
    assert [each for each in headlines() if each not in said] == []


def test_the_release_has_one_number():
    assert f"\nversion: {pc.__version__}\n" in text("CITATION.cff")
    assert re.findall("^## (.*)", text("CHANGELOG.md"), re.MULTILINE)[0] == pc.__version__


def test_each_formula_is_linked_to_a_function_that_exists():
    page = ROOT / "docs/science/mathematics.md"
    links = re.findall(r"\[`([\w.]+)`\]\((\.\./[^)]+\.py)\)", text(page))
    assert len(links) > 10
    for name, path in links:
        assert re.search(rf"(def|class) {name.rpartition('.')[2]}\b", text(page.parent / path))


def test_the_model_page_shows_the_defaults(tmp_path):
    (tmp_path / "model.toml").write_text(blocks("docs/reference/models.md", "toml")[0])
    assert pc.Model.load(tmp_path / "model.toml") == pc.Model()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)", text(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
