"""The gradient of the log-likelihood, written out for stacks of replicas.

Autograd spends several times longer on its own records than a small network spends on
arithmetic. The tests hold this path equal to autograd on `BoundModel.log_likelihood`.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, TypeGuard

import torch

from ppl_compare.model.likelihoods.categorical import Categorical
from ppl_compare.model.likelihoods.gaussian import Gaussian
from ppl_compare.model.networks.base import Masks, Network
from ppl_compare.model.networks.layers import Layers
from ppl_compare.model.torch_namespace import TORCH, tensor

CACHED_VALUES = 300_000  # of a layer's outputs; replicas go in groups that fit a processor's cache
aten = torch.ops.aten

# From the gradient at a unit's output, its input a and its output h, to the gradient at a.
BACKWARD = {
    "relu": lambda gradient, a, h: aten.threshold_backward.default(gradient, h, 0),
    "tanh": lambda gradient, a, h: aten.tanh_backward.default(gradient, h),
    "sigmoid": lambda gradient, a, h: aten.sigmoid_backward.default(gradient, h),
    "gelu": lambda gradient, a, h: aten.gelu_backward.default(gradient, a),
}


def is_dense(network: Network) -> TypeGuard[Layers]:
    """Whether its gradients are written out, under any likelihood."""
    return type(network) is Layers and not network.conv


class Backprop:
    """Reads `weights` (replica, size), which the caller refills before each call.

    Their layout is that of z, but they hold the weights themselves, and then the likelihood's
    log parameters.
    """

    def __init__(self, network: Layers, likelihood: Any, replicas: int) -> None:
        self.network, self.likelihood = network, likelihood
        self.weights = torch.zeros(replicas, network.size + likelihood.size)
        self._groups = cache(self._groups_for)

    def of_likelihood(
        self,
        x: torch.Tensor,
        y: torch.Tensor,
        masks: Callable[[slice | None], Masks],
        keep: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """The gradient of Σ_rows log p(y | x), for x and y (replica, row, column).

        `masks(replicas)` gives those replicas' masks, (replica, unit, row). With `keep`
        (replica or 1, 1, 1), a Gaussian's mean over the last layer's masks is taken instead.
        """
        if len(groups := self._groups(x.shape[1])) == 1:
            return groups[0][1](x.mT, y.mT, masks(None), keep)
        each = (
            group(
                x[at].mT, y[at].mT, masks(at), keep if keep is None or len(keep) == 1 else keep[at]
            )
            for at, group in groups
        )
        return torch.cat([*each])

    def _groups_for(self, rows: int) -> list[tuple[slice, "_Group"]]:
        count, widest = len(self.weights), max(self.network.widths[1:])
        size = max(1, CACHED_VALUES // (rows * widest)) if self.weights.is_cpu else count
        size = math.ceil(count / max(1, round(count / size)))
        parts = (slice(first, first + size) for first in range(0, count, size))
        return [(at, _Group(self.network, self.likelihood, self.weights[at])) for at in parts]


class _Group:
    def __init__(self, network: Layers, likelihood: Any, values: torch.Tensor) -> None:
        self.network, self.likelihood, replicas = network, likelihood, len(values)
        views = {
            name: values[:, row.span].view(replicas, *row.shape)
            for name, row in network.parameters.items()
        }
        self.w = [views[f"w{layer}"] for layer in range(network.depth)]
        self.b = [views[f"b{layer}"][..., None] for layer in range(network.depth * network.bias)]
        self.transposed = [w.mT for w in self.w]
        self.logs = values[:, network.size :]
        self.unused = torch.zeros(replicas, network.parameters["w0"].start)  # learned scales

    def __call__(
        self, x: torch.Tensor, y: torch.Tensor, masks: Masks, keep: torch.Tensor | None
    ) -> torch.Tensor:
        """Rows are the last axis."""
        network, activation = self.network, self.network.activation
        units: list[tuple] = []  # each hidden layer's input, output, and mask if it is needed
        inputs, h = [], x
        for layer, (w, mask) in enumerate(zip(self.transposed, masks, strict=True)):
            if layer and activation == "relu":
                # A dropped ReLU is an idle one: its output alone tells the backward pass both.
                h = h.relu_() if mask is None else h.relu_().mul_(mask)
                units.append((h, h, None))
            else:
                if layer:
                    units.append((h, h := getattr(TORCH, activation)(h), mask))
                h = h if mask is None else h * mask
            inputs.append(h)
            if keep is not None and layer == network.depth - 1:
                w = w * keep
            h = torch.baddbmm(self.b[layer], w, h) if self.b else torch.bmm(w, h)

        gradient, *own = at_outputs(self.likelihood, self.logs, h, y)
        parts = [*own]
        for layer in reversed(range(network.depth)):
            if self.b:
                parts.append(gradient.sum(-1))
            w, dw, spread = self.w[layer], torch.bmm(inputs[layer], gradient.mT), None
            if keep is not None and layer == network.depth - 1:
                spread = self._less_variance(inputs[layer], y, keep, dw.mul_(keep), own)
                w = w * keep
            parts.append(dw.flatten(1))
            if layer:
                a, h, mask = units[layer - 1]
                gradient = w * gradient if w.shape[-1] == 1 else torch.bmm(w, gradient)
                if spread is not None:
                    gradient.addcmul_(inputs[layer], spread, value=-1)
                gradient = BACKWARD[activation](
                    gradient if mask is None else gradient.mul_(mask), a, h
                )
        return torch.cat([self.unused, *reversed(parts)], 1)

    def _less_variance(
        self,
        h: torch.Tensor,
        y: torch.Tensor,
        keep: torch.Tensor,
        dw: torch.Tensor,
        own: list[torch.Tensor],
    ) -> torch.Tensor:
        """Add the gradient of −p (1 − p) Σ (w h)² / 2σ² in place. At h it is −h × the result."""
        w, learned = self.w[-1], self.likelihood.size
        precision = (
            (self.logs[:, None] * -2).exp_()
            if learned
            else _precision(self.likelihood.fixed_noise, h.device).mT
        )
        pull = w * (keep * (1 - keep) * precision)
        if self.likelihood.outputs == 1:
            squares, spread = torch.linalg.vecdot(h, h)[..., None], pull * w
        else:  # some may be blank
            known = (y == y).float()
            squares, spread = torch.bmm(h * h, known.mT), torch.bmm(pull * w, known)
        dw.sub_(pull := pull * squares)
        if learned:
            own[0].add_((pull * w).sum(1))
        return spread


def at_outputs(
    likelihood: Any, logs: torch.Tensor, h: torch.Tensor, y: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """The gradient at the outputs, and then at any log parameters."""
    if type(likelihood) is Categorical:
        return (y[:, 1:] - h.sigmoid() if likelihood.single_logit else y - h.softmax(1),)
    if not isinstance(likelihood, Gaussian):
        with torch.enable_grad():
            h, logs = h.requires_grad_(), logs.detach().requires_grad_()
            f, own = likelihood.to_f(TORCH, h.mT), likelihood.split(logs.exp())
            total = likelihood.log_prob(TORCH, f, y.mT, own).sum()
        return torch.autograd.grad(total, [h, logs] if likelihood.size else h)
    residual = y - h
    count: Any = y.shape[-1]
    if likelihood.outputs > 1:  # some may be blank
        residual, count = torch.where(known := y == y, residual, 0), known.sum(-1)
    if not likelihood.size:
        return (residual.mul_(_precision(likelihood.fixed_noise, h.device)),)
    gradient = residual * (logs[..., None] * -2).exp_()
    return gradient, residual.mul_(gradient).sum(-1).sub_(count)


def prior_slope(likelihood: Any, logs: torch.Tensor) -> torch.Tensor:
    """The gradient of the log prior of its log parameters."""
    each = zip(likelihood.priors.values(), likelihood.split(logs).values(), strict=True)
    return torch.cat([prior.slope_of_log(TORCH, own) for prior, own in each], -1)


@lru_cache(maxsize=8)
def _precision(noise: tuple[float, ...], _device: torch.device) -> torch.Tensor:
    return tensor(noise)[:, None] ** -2
