"""Stop an install that cannot succeed: the torch of constraints.txt has wheels for few platforms.

It runs before anything is installed, under whatever Python the user has.
"""

import platform
import sys

PYTHONS = ((3, 11), (3, 14))
# The oldest glibc or macOS, for each system and processor.
OLDEST = {
    ("Linux", "x86_64"): (2, 28),
    ("Linux", "aarch64"): (2, 28),
    ("Darwin", "arm64"): (14,),
}


def fault(python: tuple, system: str, machine: str, release: str) -> str:
    """Empty where there is a wheel. `release` is the version of glibc, or of macOS."""
    if not PYTHONS[0] <= python <= PYTHONS[1]:
        oldest, newest, found = (".".join(map(str, each)) for each in (*PYTHONS, python))
        return (
            f"Python {oldest} to {newest} is needed, not {found}: name one, as in "
            "make PYTHON=python3.12."
        )
    version = tuple(int(part) for part in release.split(".") if part.isdigit())
    if (system, machine) not in OLDEST or version < OLDEST[system, machine]:
        return (
            f"torch has no wheel for {system} {release} on {machine}. Use Linux with glibc 2.28 or "
            "later (on Windows, WSL), or macOS 14 or later with a Python built for Apple silicon."
        )
    return ""


if __name__ == "__main__":
    name = platform.system()
    known = platform.mac_ver()[0] if name == "Darwin" else platform.libc_ver()[1]
    sys.exit(fault(sys.version_info[:2], name, platform.machine(), known) or None)
