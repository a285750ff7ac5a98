"""The paper's two time series, and the figures by which a fit to one is scored."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from internals import GaussianMixture

import ppl_compare as pc

SERIES = ("co2", "solar")
FAR = (10.0, 100.0)  # inputs far beyond the training rows, which end at 1.73
GRID_POINTS = 400
MONTHS = 12


@dataclass(frozen=True)
class Series:
    train: pc.Dataset
    test: pc.Dataset

    @classmethod
    def named(cls, name: str) -> Self:
        if name in SERIES:
            return cls(pc.load_data(name), pc.load_data(f"{name}-test"))
        return cls(*pc.published_split(pc.load_data(name), 0))

    @property
    def regions(self) -> dict[str, np.ndarray]:
        both = np.concatenate([self.train.x, self.test.x])
        grid = np.linspace(both.min(), both.max(), GRID_POINTS)[:, None]
        return {"train": self.train.x, "test": self.test.x, "far": np.c_[[*FAR]], "grid": grid}

    def scores(self, f: dict[str, np.ndarray], noise: np.ndarray) -> dict[str, float]:
        """`f` holds (draw, point, 1) for each region. The sds are of f, with no noise."""
        y, predicted = self.test.y, GaussianMixture(f["test"], noise)
        sd = {region: values.std(axis=0)[:, 0] for region, values in f.items()}
        return {
            "train_rmse": rms(f["train"].mean(axis=0) - self.train.y),
            "rmse": rms(predicted.mean - y),
            "log_likelihood": predicted.log_scores(y)["joint"].mean(),
            "coverage": (np.abs(predicted.cdf(y) - 0.5) <= 0.475).mean(),
            "noise_sd": np.median(noise),
            "sd_train": sd["train"].mean(),
            "sd_test": sd["test"].mean(),
            "sd_first": sd["test"][self.test.x.argmin()],
            "sd_last": sd["test"][self.test.x.argmax()],
            **{f"sd_at_{x:g}": value for x, value in zip(FAR, sd["far"], strict=True)},
            "season_train": self.season(f["train"].mean(axis=0), self.train.y),
            "season_test": self.season(predicted.mean, y),
        }

    def season(self, predicted: np.ndarray, observed: np.ndarray) -> float:
        """The share of the yearly cycle that a prediction has, where the rows are months."""
        monthly = self.train.name == "co2"
        return (yearly_cycle(predicted) / yearly_cycle(observed)).real if monthly else np.nan

    def curve(self, f: dict[str, np.ndarray]) -> pd.DataFrame:
        x, values = self.regions["grid"][:, 0], f["grid"][..., 0]
        return pd.DataFrame({"x": x, "mean": values.mean(axis=0), "sd": values.std(axis=0)})

    def functions(self, fit: pc.Posterior) -> dict[str, np.ndarray]:
        regions = self.regions.items()
        return {name: fit.functions(x).to_numpy().reshape(-1, len(x), 1) for name, x in regions}


def yearly_cycle(monthly: np.ndarray) -> complex:
    """Its amplitude and phase, fitted together with a cubic trend."""
    month = np.arange(len(monthly))
    wave = np.exp(2j * np.pi * month / MONTHS)
    design = np.column_stack([wave.real, wave.imag, np.vander(month / len(month), 4)])
    return complex(*np.linalg.lstsq(design, monthly.ravel())[0][:2])


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
