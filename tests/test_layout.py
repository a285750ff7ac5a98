"""Imports run down the layers, and only the methods know a back end."""

import ast
from pathlib import Path

import ppl_compare

PACKAGE = Path(ppl_compare.__file__).parent
LAYERS = {
    "cli": 6,
    "estimators": 6,
    "testing": 6,
    "report": 5,
    "runs": 4,
    "methods": 3,
    "evidence": 3,
    "posterior": 2,
    "data": 1,
    "model": 0,
}


def imports():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = (
                    [node.module]
                    if isinstance(node, ast.ImportFrom)
                    else [a.name for a in node.names]
                )
                yield from (
                    (path.relative_to(PACKAGE).with_suffix("").parts, n.split(".")) for n in names
                )


def test_imports_run_downwards():
    upward = {
        ("/".join(source), target[1])
        for source, target in imports()
        if target[0] == "ppl_compare" and target[1:] and {source[0], target[1]} <= set(LAYERS)
        if source[0] != target[1] and LAYERS[source[0]] <= LAYERS[target[1]]
    }
    # A result draws its own report, and a model reads a torch module. Both import late.
    assert upward == {("runs/result", "report"), ("model/spec", "methods")}


def test_only_methods_import_a_back_end():
    back_ends = {"torch", "pyro", "jax", "numpyro", "llvmlite"}
    assert {source[0] for source, target in imports() if target[0] in back_ends} == {
        "methods",
        "runs",  # which checks the cache of compilations
    }
