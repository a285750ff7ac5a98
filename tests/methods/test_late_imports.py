"""What a registered method imports within its body is part of its key."""

import importlib
import sys

import pytest

from ppl_compare.methods import user_code


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes the package `sampling_kit`, as the user's own or as an installed library."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(importlib.metadata, "packages_distributions", lambda: providers)
    providers = {"sampling_kit": ["sampling-kit"]}

    def forget():
        user_code._distributions.cache_clear()
        importlib.invalidate_caches()
        for name in [name for name in sys.modules if name.startswith("sampling_kit")]:
            del sys.modules[name]

    def install(version=None, **modules):
        forget()
        files = {f"sampling_kit/{name}.py": text for name, text in modules.items()}
        files["sampling_kit/__init__.py"] = ""
        if version:
            monkeypatch.setattr(user_code, "_library_folders", lambda: [tmp_path])
            files["sampling_kit.dist-info/METADATA"] = f"Name: sampling-kit\nVersion: {version}\n"
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)

    yield install
    forget()


def key_before_and_after_a_call(source):
    exec(source, names := {"__name__": "__main__"})
    before = user_code.fingerprint(names["fit"])
    names["fit"]()
    assert user_code.fingerprint(names["fit"]) == before
    return before


SOURCES = [
    "def fit():\n import sampling_kit.steps",
    "def fit():\n from sampling_kit import steps",
    "def fit():\n from sampling_kit.steps import step",
    "def fit():\n def inner():\n  import sampling_kit.steps as steps\n inner()",
    "def work():\n import sampling_kit.steps\ndef fit(): work()",
    "class Work:\n def run(self):\n  import sampling_kit.steps\ndef fit(): Work().run()",
    "import sampling_kit as kit\ndef work():\n import sampling_kit.steps\ndef fit(): kit, work()",
]


@pytest.mark.parametrize("source", [*SOURCES, "import sampling_kit\ndef fit(): sampling_kit"])
def test_the_key_has_a_librarys_version(source, install):
    keys = []
    for version in ("1.0", "1.0", "1.1"):
        install(version, steps="def step(): pass")
        keys.append(key_before_and_after_a_call(source))
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("source", SOURCES)
def test_the_key_has_the_users_modules_and_what_they_import(source, install):
    keys = []
    for rate in (1, 1, 2):
        install(steps="def step():\n from . import rates", rates=f"RATE = {rate}")
        keys.append(key_before_and_after_a_call(source))
    assert keys[0] == keys[1] != keys[2]
