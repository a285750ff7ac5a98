"""The problems of the published references: each one's model, and what it tests."""

from functools import cache
from typing import NamedTuple

import torch
from torch import nn

import ppl_compare as pc


class Stated(NamedTuple):
    model: pc.Model
    tests: str


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru, self.last = nn.GRU(1, 4, batch_first=True), nn.Linear(4, 1)
        self.dropout = nn.Dropout()  # a place for the method of that name; the posterior ignores it

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.last(self.dropout(self.gru(x)[0][:, -1]))


@cache
def problems() -> dict[str, Stated]:
    relu, tanh = pc.Model([20]), pc.Model([20], activation="tanh")
    filters = [{"channels": 4, "kernel": 4, "stride": 2}]
    convolutional = pc.Model([], conv=filters, standardize=False, prior={"weight_sd": 3})
    recurrent = pc.Model.from_torch(Recurrent(), example=torch.randn(3, 5, 1))
    stated = {
        "diabetes/linear": (pc.Model([], likelihood={"noise_sd": 54.0}), "a closed form"),
        "gap/mlp-50": (pc.Model.load("mlp-50"), "a gap in the data"),
        "gap/mlp-50-tanh": (pc.Model.load("mlp-50-tanh"), "a gap, with bounded units"),
        "trend/mlp-20": (relu, "extrapolation: every test row is beyond the data"),
        "low-noise/mlp-20-tanh": (tanh, "a noise of 3% of the target's sd"),
        "diabetes/mlp-50": (pc.Model.load("mlp-50"), "ten inputs, and more weights than rows"),
        "saddle/mlp-10x3": (pc.Model([10, 10, 10]), "three hidden layers"),
        "uneven-noise/mlp-20-tanh": (tanh.with_likelihood("heteroscedastic"), "a variance head"),
        "counts/mlp-20-tanh": (tanh.with_likelihood("poisson"), "counts"),
        "sequences/gru-4": (recurrent, "a recurrent network"),
        "moons/mlp-16x2-tanh": (pc.Model([16, 16], activation="tanh"), "two hidden layers"),
        "breast-cancer/mlp-20": (relu, "thirty inputs, and two classes"),
        "rare/mlp-20": (relu, "a class of 3%"),
        "iris/mlp-20": (relu, "three classes, of which one is separable"),
        "ring/mlp-20-tanh": (tanh, "six classes"),
        "digits-358/conv-4": (convolutional, "a convolutional network"),
    }
    return {name: Stated(*each) for name, each in stated.items()}
