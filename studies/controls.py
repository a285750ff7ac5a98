"""How often is the mixture test right, on draws whose answer is known?

Draws come from the family itself, or break one part of it by a stated amount. Every draw is then
scrambled by its own random symmetry.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from harness import Study, main
from scipy import signal, special

import ppl_compare as pc

Arrays = dict[str, np.ndarray]
CHAINS = 4
FIRST_SEED = 10_000  # not those on which the margins and the alignment were developed


@dataclass(frozen=True)
class Control:
    """M is N(0, 1 / fan_in), and σ and the slab's spread are in those same units."""

    hidden: tuple[int, ...] = (12,)
    activation: str = "tanh"
    inputs: int = 3
    classes: int = 0
    drop_rate: float = 0.3
    drop_inputs: bool = False
    sigma: float = 0.05
    autocorrelation: float = 0.0  # at lag one, of the noise and of the normals behind the masks
    draws: int = 400
    slab: float = 0.0  # more spread, for units that are on
    coupling: float = 0.0  # the correlation between the normals behind any two masks of a layer
    seeds: int = 40

    def check(self, seed: int) -> pc.MixtureCheck:
        rng = np.random.default_rng(seed)
        model, data = self.problem(rng)
        weights = scrambled(self.weights(rng), self.activation, rng)
        return pc.check_mixture(model, data, weights, seed=seed)

    def problem(self, rng: np.random.Generator) -> tuple[pc.Model, pc.Dataset]:
        x = rng.normal(size=(60, self.inputs))
        y = np.arange(len(x)) % self.classes if self.classes else rng.normal(size=len(x))
        return pc.Model(self.hidden, activation=self.activation), pc.Dataset(x, y)

    def weights(self, rng: np.random.Generator) -> Arrays:
        weights: Arrays = {}
        for layer, shape in enumerate(pairwise((self.inputs, *self.hidden, self.classes or 1))):
            rate = self.drop_rate if layer or self.drop_inputs else 0
            common, own = self._normal(rng, 1, 1), self._normal(rng, shape[0], 1)
            on = (
                special.ndtr(np.sqrt(self.coupling) * common + np.sqrt(1 - self.coupling) * own)
                >= rate
            )
            slab = rng.normal(size=shape) + (rate > 0) * self.slab * self._normal(rng, *shape)
            w = on * slab + self.sigma * self._normal(rng, *shape)
            b = rng.normal(size=shape[1]) + self.sigma * self._normal(rng, shape[1])
            weights |= {f"w{layer}": w / np.sqrt(shape[0]), f"b{layer}": b / np.sqrt(shape[0])}
        return weights

    def _normal(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        noise, rho = rng.normal(size=(CHAINS, self.draws, *shape)), self.autocorrelation
        noise[:, 1:] *= np.sqrt(1 - rho**2)
        return signal.lfilter([1], [1, -rho], noise, axis=1)


def scrambled(weights: Arrays, activation: str, rng: np.random.Generator) -> Arrays:
    """The same functions. Units change places, and flip or rescale as their activation allows."""
    weights = dict(weights)
    for layer in range(len(weights) // 2 - 1):
        names = (f"w{layer}", f"b{layer}", f"w{layer + 1}")
        into, bias, out = (weights[name] for name in names)
        factor = np.ones(bias.shape)
        if activation == "relu":
            factor = np.exp(0.5 * rng.normal(size=bias.shape))
        if activation in ("tanh", "sigmoid"):
            factor = rng.choice([-1.0, 1.0], bias.shape)
        if activation == "sigmoid":
            shift = (out * (factor < 0)[..., None]).sum(axis=2)
            weights[f"b{layer + 1}"] = weights[f"b{layer + 1}"] + shift
        order = rng.uniform(size=bias.shape).argsort(axis=-1)
        moved = (
            np.take_along_axis(into * factor[:, :, None], order[:, :, None], axis=3),
            np.take_along_axis(bias * factor, order, axis=2),
            np.take_along_axis(out / factor[..., None], order[..., None], axis=2),
        )
        weights |= zip(names, moved, strict=True)
    return weights


ONE, TWO = Control(), Control(hidden=(10, 8), activation="relu")
WIDE = Control((50,), "relu", inputs=1)  # the demo's shape, in which many units are alike
DEEP = Control((20, 20), "relu", inputs=1, drop_rate=0.05, sigma=0.1, seeds=20)
STICKY = {"autocorrelation": 0.8, "draws": 1_000}
# Each with the part that must reject it, or None where the assumption holds.
CONTROLS: dict[str, tuple[Control, str | None]] = {
    "one layer": (ONE, None),
    "one layer, autocorrelated": (replace(ONE, activation="relu", **STICKY), None),  # type: ignore[arg-type]
    "two layers": (TWO, None),
    "two layers, autocorrelated": (replace(TWO, activation="tanh", **STICKY), None),  # type: ignore[arg-type]
    "inputs dropped": (replace(TWO, inputs=5, drop_inputs=True), None),
    "50 ReLUs of 13 inputs": (Control((50,), "relu", inputs=13, drop_rate=0.05), None),
    "50 ReLUs of 1 input": (WIDE, None),
    "50 ReLUs of 1 input, seldom off": (replace(WIDE, drop_rate=0.02, sigma=0.1, seeds=120), None),
    "two layers of 1 input": (DEEP, None),
    "three layers of 1 input": (replace(DEEP, hidden=(12, 12, 12)), None),
    "two layers of 3 inputs, seldom off": (replace(DEEP, inputs=3, seeds=40), None),
    "sigmoids and classes": (Control((10, 8), "sigmoid", classes=3), None),
    "σ = 0": (replace(TWO, sigma=0), None),
    "no spike: p = 1": (replace(ONE, drop_rate=0), "spike"),
    "no spike: p = 1, two layers": (replace(TWO, drop_rate=0), "spike"),
    "no spike: p = 1, three layers": (replace(DEEP, hidden=(12, 12, 12), drop_rate=0), "spike"),
    "no spike: σ = M": (replace(ONE, sigma=1), "spike"),
    "slab of spread 0.5": (replace(ONE, slab=0.5), "slab"),
    "slab of spread 0.5, two layers": (replace(TWO, slab=0.5), "slab"),
    "masks coupled by 0.5": (replace(ONE, coupling=0.5), "independence"),
    "masks coupled by 0.5, two layers": (replace(TWO, coupling=0.5), "independence"),
    "masks coupled by 0.5, 50 ReLUs": (replace(WIDE, coupling=0.5, seeds=20), "independence"),
}


def trial(name: str, seed: int) -> dict:
    control, broken = CONTROLS[name]
    found = control.check(seed)
    right = found.parts[broken] == "rejected" if broken else found.verdict == "holds"
    known = {"control": name, "broken": broken or "nothing", "seed": seed}
    return {**known, "right": right, "verdict": found.verdict, **found.parts}


def run(study: Study) -> None:
    names = ["one layer", "no spike: p = 1"] if study.quick else CONTROLS
    counts = {name: 1 if study.quick else CONTROLS[name][0].seeds for name in names}
    jobs = ((name, FIRST_SEED + i) for name, count in counts.items() for i in range(count))
    study.write("controls", study.each(trial, jobs))


if __name__ == "__main__":
    main(run)
