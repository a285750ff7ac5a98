"""A fresh torch module, its prior and its rows, for a method that is a training loop."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Normal
from torch.func import functional_call
from torch.utils.data import TensorDataset

from ppl_compare.data.problem import Problem
from ppl_compare.data.tables.table import as_array
from ppl_compare.errors import InputError
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.model.networks.base import Network
from ppl_compare.model.networks.layers import Layers
from ppl_compare.model.torch_namespace import TORCH

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "gelu": nn.GELU}
START = 0.4  # of He's sd, which is about torch's own start
CHECKED_ROWS = 32
Values = Mapping[str, Tensor]  # by torch's names, with any leading axes


class Traced(nn.Module):
    """A network that is no plain chain of layers. Its weights are those of `Posterior.weights`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        rows = [row for row in network.parameters.values() if not row.positive]
        self.network, self.names = network, [row.name for row in rows]
        self.weights = nn.ParameterList(torch.zeros(row.shape) for row in rows)

    def forward(self, x: Tensor) -> Tensor:
        return self.network.apply(TORCH, dict(zip(self.names, self.weights, strict=True)), x)


class ModulePrior:
    """The prior of the module's parameters.

    A learned noise or prior scale is one of them, as `log_NAME`, which the forward pass ignores.
    """

    def __init__(self, problem: Problem, net: nn.Module) -> None:
        self._problem, network = problem, problem.network
        weights = [name for name, row in network.parameters.items() if not row.positive]
        self._logs = [*network.scales, *problem.likelihood.priors]
        self._shapes = {name: each.shape for name, each in net.named_parameters()}
        theirs = [name for name in self._shapes if not name.startswith("log_")]
        self._rows = {n: network.parameters[ours] for n, ours in zip(theirs, weights, strict=True)}
        self.reset(net)

    def log_prob(self, net: nn.Module | Values) -> Tensor:
        """The log density of a module's parameters, or of a dict of them."""
        values, network = _values(net), self._problem.network
        scales = [
            Normal(0.0, network.parameters[n].sd).log_prob(values[f"log_{n}"])
            for n in network.scales
        ]
        weights = [
            Normal(self._rows[name].mean, sd, False).log_prob(values[name]).sum()
            for name, sd in self.sd(values).items()
        ]
        likelihood = self._problem.likelihood
        logs = [values[f"log_{name}"] for name in likelihood.priors]
        own = [likelihood.log_prior(TORCH, torch.cat(logs))] if logs else []
        return torch.stack([*scales, *weights, *own]).sum()

    def sd(self, net: nn.Module | Values) -> dict[str, Tensor]:
        """Of each weight and bias, by its name; under its own scales, if they are learned."""
        values = _values(net)
        return {
            name: row.sd * (values[f"log_{row.scale}"].exp() if row.scale else torch.ones(()))
            for name, row in self._rows.items()
        }

    @torch.no_grad()
    def reset(self, net: nn.Module) -> nn.Module:
        """Give it new random starting weights, as for the next member of an ensemble."""
        values, problem = _values(net), self._problem
        units = problem.network.natural_units(problem.x, 1.0)
        for name, row in self._rows.items():
            sd = START * row.sd * torch.tensor(units[row.span]).reshape(row.shape)
            sd = sd.mT.reshape(self._shapes[name]) if self._is_transposed(name) else sd
            values[name].copy_(row.mean + sd * torch.randn_like(sd))
        starts = problem.likelihood.split(torch.tensor(problem.likelihood.start(problem.y)))
        for name in self._logs:
            values[f"log_{name}"].copy_(starts.get(name, 0.0))
        return net

    def _sites(self, values: Values) -> dict[str, Tensor]:
        """By our names, and in our shapes."""
        found = {name: values[f"log_{name}"].exp() for name in self._logs}
        for name, row in self._rows.items():
            own, rank = values[name], len(self._shapes[name])
            found[row.name] = own.flatten(1 - rank).mT if self._is_transposed(name) else own
        return found

    def _is_transposed(self, name: str) -> bool:
        return isinstance(self._problem.network, Layers) and len(self._shapes[name]) > 1


class Rows(TensorDataset):
    """The training rows, as the module sees them.

    Attributes:
        x, y: (row, input) and (row, target), standardised if the model is. Classes are positions.
        likelihood: its kind, such as "gaussian".
        noise_sd: for each target, in the units of y, if the model fixes it.
    """

    def __init__(self, problem: Problem, template: nn.Module) -> None:
        self._likelihood, self._template = problem.likelihood, template
        self.x, y = (
            torch.tensor(v, dtype=torch.get_default_dtype()) for v in (problem.x, problem.y)
        )
        self.y = y.argmax(-1) if problem.likelihood.one_hot else y
        fixed, self.likelihood = problem.likelihood.fixed.get(NOISE), problem.likelihood.kind
        self.noise_sd = None if fixed is None else torch.tensor(fixed).float()
        super().__init__(self.x, self.y)

    def log_likelihood(
        self, net: nn.Module | Values, x: Tensor | None = None, y: Tensor | None = None
    ) -> Tensor:
        """For each row of a batch, or of all the rows, under a module or a dict of parameters."""
        likelihood, values = self._likelihood, _values(net)
        if x is None and y is None:
            x, y = self.x, self.y
        if not (
            torch.is_tensor(x) and torch.is_tensor(y) and y.numel() == len(x) * self.y[0].numel()
        ):
            raise InputError(
                "Give a batch as x and y, as in log_likelihood(net, *rows[positions])."
            )
        like = next(iter(values.values()))
        x, y = x.to(like), y.to(like.device).reshape(len(x), *self.y.shape[1:])
        call: Any = (
            net
            if isinstance(net, nn.Module)
            else partial(functional_call, self._template, {**values})
        )
        f = likelihood.to_f(TORCH, call(x))
        y = torch.eye(likelihood.outputs).to(f)[y] if likelihood.one_hot else y
        own = {name: values[f"log_{name}"].exp() for name in likelihood.priors}
        return likelihood.log_prob(TORCH, f, y, own)


class Loop:
    """What one fit is given, and the reading of what it returns."""

    def __init__(self, problem: Problem, method: str) -> None:
        self.problem, self.method, self.net = problem, method, module_of(problem.bound)
        self.prior, self.rows = ModulePrior(problem, self.net), Rows(problem, self.net)
        self.start = _copied(_values(self.net))

    def sites(self, returned: Any) -> dict[str, np.ndarray]:
        """From modules, dicts of parameters, or flat vectors of them ([chain,] draw, size)."""
        if isinstance(returned, nn.Module) and not isinstance(returned, nn.ModuleList):
            returned = [returned]
        if isinstance(returned, Mapping):  # one draw, or many as from stack_module_state
            values: Values = _copied(self._checked(returned, stacked=True))
        elif hasattr(returned, "shape"):
            values = self._unflattened(returned)
        elif isinstance(returned, Iterable) and (draws := [*self._each(returned)]):
            values = {name: torch.stack([each[name] for each in draws]) for name in self.start}
        else:
            raise InputError(f"{self.method} gave no draws; return or yield modules.")
        for name in self.problem.likelihood.priors:
            if (values[f"log_{name}"] == self.start[f"log_{name}"]).all():
                raise InputError(
                    f"{self.method} left net.log_{name} at its start. Train with "
                    "rows.log_likelihood, which depends on it, or set it yourself."
                )
        return {name: each.numpy() for name, each in self.prior._sites(values).items()}

    def _each(self, returned: Iterable[Any]) -> Iterator[Values]:
        """A generator's module is copied as it comes, so it may be the same one each time."""
        is_stored, places = not isinstance(returned, Iterator), set()
        for index, each in enumerate(returned):
            values = self._unflattened(each) if hasattr(each, "shape") else self._checked(each)
            if isinstance(each, nn.Module) and not index:
                self._require_the_same_function(each, values)
            held = [each] if hasattr(each, "shape") else values.values()
            places.add(tuple(torch.as_tensor(value).data_ptr() for value in held))
            if is_stored and len(places) <= index:
                raise InputError(
                    f"{self.method} returned the same tensors more than once, so they all hold the "
                    "last draw; use copy.deepcopy for each, or yield them one at a time."
                )
            yield _copied(values)

    def _checked(self, each: Any, stacked: bool = False) -> Values:
        values = _values(each) if isinstance(each, nn.Module | Mapping) else {}
        for name, start in self.start.items():
            shape = getattr(values.get(name), "shape", ())
            if name not in values or shape[stacked * (len(shape) - start.ndim) :] != start.shape:
                raise InputError(
                    f"A draw of {self.method} has no {name} of the shape {tuple(start.shape)}. "
                    "Return copies of the module that it was given; for any other, give its "
                    "outputs to Reference.judge or Result.judge."
                )
        return values

    @torch.no_grad()
    def _require_the_same_function(self, net: nn.Module, values: Values) -> None:
        """Only its parameters are kept, so a layer or hook that was added would be lost."""
        x, first = self.rows.x[:CHECKED_ROWS], next(net.parameters())
        ours = self.problem.network.apply(TORCH, self.prior._sites(_copied(values)), x.float())
        theirs = net(x.to(first)).to(ours)
        if ours.isfinite().all() and not (
            theirs.shape == ours.shape and torch.allclose(theirs, ours, 1e-3, 1e-3)
        ):
            raise InputError(
                f"The modules of {self.method} compute something other than the model at their "
                "weights, as with an added dropout; give their outputs to Reference.judge or "
                "Result.judge."
            )

    def _unflattened(self, given: Any) -> Values:
        """In the order of `net.parameters()`; those that are frozen may be left out."""
        flat = torch.tensor(as_array(given, f"The draws of {self.method}")).float()
        now = _values(self.net)
        every = {name: start.numel() for name, start in self.start.items()}
        for sizes in (
            every,
            {name: size for name, size in every.items() if now[name].requires_grad},
        ):
            if flat.shape[-1:] == (sum(sizes.values()),):
                parts, lead = (
                    dict(zip(sizes, flat.split([*sizes.values()], -1), strict=True)),
                    flat.shape[:-1],
                )
                return {
                    n: parts[n].reshape(lead + v.shape) if n in parts else v.expand(lead + v.shape)
                    for n, v in _copied(now).items()
                }
        raise InputError(
            f"{self.method} returned the shape {tuple(flat.shape)}; return modules, or (draws, "
            f"{sum(every.values())}) as from parameters_to_vector(net.parameters())."
        )


def module_of(bound: BoundModel) -> nn.Module:
    """Plain layers become torch's own, which other libraries know."""
    network, likelihood = bound.network, bound.likelihood
    net = nn.Sequential(*_layers(network)) if isinstance(network, Layers) else Traced(network)
    shapes = dict.fromkeys(network.scales, ()) | dict.fromkeys(
        likelihood.priors, likelihood.outputs
    )
    for name, shape in shapes.items():
        net.register_parameter(f"log_{name}", nn.Parameter(torch.zeros(shape)))
    return net


def _layers(network: Layers) -> Iterator[nn.Module]:
    activation, bias = ACTIVATIONS[network.activation], network.bias
    if network.conv:
        yield nn.Unflatten(1, network.images[0])
        for conv, (channels, *_) in zip(network.conv, network.images, strict=False):
            yield nn.Conv2d(
                channels, conv.channels, conv.kernel, conv.stride, conv.padding, bias=bias
            )
            if conv.activate:
                yield activation()
            if conv.pool > 1:
                yield (nn.MaxPool2d if conv.pooling == "max" else nn.AvgPool2d)(conv.pool)
        yield nn.Flatten()
    for layer in range(network.depth):
        if layer:
            yield activation()
        yield nn.Linear(network.widths[layer], network.widths[layer + 1], bias)


def _values(net: nn.Module | Values) -> Values:
    """Less the prefix of a wrapper, such as `AveragedModel` or `torch.compile`."""
    if not isinstance(net, nn.Module | Mapping):
        raise InputError(
            f"Give the module or a dict of its parameters, not a {type(net).__name__}."
        )
    named = net.named_parameters() if isinstance(net, nn.Module) else net.items()
    return {name.removeprefix("module.").removeprefix("_orig_mod."): each for name, each in named}


def _copied(values: Values) -> dict[str, Tensor]:
    return {
        name: each.detach().to("cpu", torch.float32, copy=True) for name, each in values.items()
    }
