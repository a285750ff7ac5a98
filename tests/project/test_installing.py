"""What is checked before an install, and what the docs tell users to install."""

import re

import pytest
from check_platform import fault
from support import ROOT


@pytest.mark.parametrize(
    ("python", "platform", "message"),
    [
        ((3, 11), ("Linux", "x86_64", "2.36"), ""),
        ((3, 14), ("Darwin", "arm64", "15.1"), ""),
        ((3, 10), ("Linux", "x86_64", "2.36"), "Python 3.11 to 3.14"),
        ((3, 15), ("Linux", "x86_64", "2.36"), "Python 3.11 to 3.14"),
        ((3, 12), ("Linux", "x86_64", "2.17"), "no wheel"),
        ((3, 12), ("Linux", "x86_64", ""), "no wheel"),  # musl
        ((3, 12), ("Darwin", "x86_64", "14.5"), "no wheel"),
        ((3, 12), ("Darwin", "arm64", "13.6"), "no wheel"),
    ],
)
def test_only_a_platform_with_a_torch_wheel_passes(python, platform, message):
    found = fault(python, *platform)
    assert message in found if message else not found


def test_nothing_installs_the_project_by_name():
    """It is not on PyPI, where anyone may take the name."""
    paths = [*ROOT.glob("*.md"), *ROOT.glob("docs/*/*.md"), *ROOT.glob("ppl_compare/**/*.py")]
    by_name = re.compile(r"""pip install ["']?ppl[-_]compare""")
    assert not [path for path in paths if by_name.search(path.read_text(encoding="utf-8"))]
