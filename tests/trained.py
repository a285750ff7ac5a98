"""Small networks that are really trained, and their owners' own loops."""

import numpy as np
import torch
from torch import nn

import ppl_compare as pc

X = torch.tensor(np.random.default_rng(0).normal(size=(500, 2))).float()
TRAIN, TEST = slice(200), slice(200, None)


class Module(nn.Module):
    """Its forward pass is a function of itself and the input."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.run = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


def mlp(inputs, outputs, rate=0.05):
    return nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Dropout(rate), nn.Linear(16, outputs))


def noisy(mean, sd):
    return mean + sd * torch.tensor(np.random.default_rng(1).normal(size=mean.shape)).float()


def fitted(net, loss, y, x=X, steps=150):
    optimiser = torch.optim.Adam(net.train().parameters(), lr=0.03)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(net(x[TRAIN]), y[TRAIN]).backward()
        optimiser.step()
    return net.eval()


@torch.no_grad()
def loop(draw, x=X, count=200):
    return torch.stack([draw(x[TEST]) for _ in range(count)]).numpy()


def audited(net, y, with_train=True, x=X, **options):
    """With no reference. Without training rows it is run on batches, and has no graph."""
    train = (x[TRAIN], y[TRAIN]) if with_train else None
    return pc.audit(net, train, test=(x[TEST], y[TEST]), budget=1e-6, **{"draws": 200, **options})
