"""The gradient of the log-likelihood, written out for stacks of replicas.

Autograd spends several times longer on its own records than a small network spends on
arithmetic. The tests hold this path equal to autograd on `Network.forward`.
"""

from collections.abc import Sequence

import torch

from ppl_compare.methods.training.backend import TORCH, tensor
from ppl_compare.model.network import Network

aten = torch.ops.aten

# From the gradient at a unit's output, its input a and its output h, to the gradient at a.
BACKWARD = {
    "relu": lambda gradient, a, h: aten.threshold_backward.default(gradient, h, 0),
    "tanh": lambda gradient, a, h: aten.tanh_backward.default(gradient, h),
    "sigmoid": lambda gradient, a, h: aten.sigmoid_backward.default(gradient, h),
    "gelu": lambda gradient, a, h: aten.gelu_backward.default(gradient, a),
}


class Backprop:
    """Reads the weights from `values` (replica, size [+ outputs]), which the caller refills.

    Its layout is that of u, but it holds the weights themselves, and then any log noise.
    """

    def __init__(self, network: Network, values: torch.Tensor) -> None:
        self.network, replicas = network, len(values)
        views = {
            name: values[:, row.span].view(replicas, *row.shape)
            for name, row in network.parameters.items()
        }
        self.w = [views[f"w{layer}"] for layer in range(network.layers)]
        self.b = [
            views[f"b{layer}"][..., None] for layer in range(network.layers * network.model.bias)
        ]
        self.transposed = [w.mT for w in self.w]
        self.log_noise = values[:, network.size :, None]
        self.unused = torch.zeros(replicas, network.parameters["w0"].start)  # learned scales
        self.precision = tensor(network.fixed_noise or [1.0])[:, None] ** -2

    def __call__(
        self, x: torch.Tensor, y: torch.Tensor, masks: Sequence[torch.Tensor | None]
    ) -> torch.Tensor:
        """The gradient of Σ_rows log p(y | x), laid out as `values`. Rows are the last axis."""
        network, activation = self.network, self.network.model.activation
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
            h = torch.baddbmm(self.b[layer], w, h) if self.b else torch.bmm(w, h)

        parts = []
        if network.model.single_logit:
            gradient = y[:, 1:] - h.sigmoid()
        elif network.categorical:
            gradient = y - h.softmax(1)
        elif network.learns_noise:
            residual = y - h
            gradient = residual * (self.log_noise * -2).exp_()
            parts.append(residual.mul_(gradient).sum(-1).sub_(y.shape[-1]))
        else:
            gradient = (y - h).mul_(self.precision)

        for layer in reversed(range(network.layers)):
            if self.b:
                parts.append(gradient.sum(-1))
            parts.append(torch.bmm(inputs[layer], gradient.mT).flatten(1))
            if layer:
                w, (a, h, mask) = self.w[layer], units[layer - 1]
                gradient = w * gradient if w.shape[-1] == 1 else torch.bmm(w, gradient)
                gradient = BACKWARD[activation](
                    gradient if mask is None else gradient.mul_(mask), a, h
                )
        return torch.cat([self.unused, *reversed(parts)], 1)
