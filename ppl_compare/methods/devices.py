"""Where a fit runs, under one name for torch and for JAX."""

import re
from dataclasses import dataclass

from ppl_compare.errors import InputError


@dataclass(frozen=True)
class Device:
    kind: str  # "cpu" or "cuda"
    index: int = 0

    @classmethod
    def parse(cls, name: object) -> "Device":
        if name == "cpu":
            return cls("cpu")
        if isinstance(name, str) and (match := re.fullmatch(r"(?:gpu|cuda)(?::([0-9]+))?", name)):
            return cls("cuda", int(match[1] or 0))
        raise InputError(f"Unknown device {name!r}; use cpu, gpu, or gpu:1 for the second GPU.")

    def __str__(self) -> str:
        return "cpu" if self.kind == "cpu" else f"cuda:{self.index}"

    def missing(self, library: str, build: str) -> InputError:
        return InputError(
            f"{library} finds no GPU numbered {self.index}; on a machine that has one, install "
            f"{build}, and otherwise use the device cpu."
        )
