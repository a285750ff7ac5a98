"""A dropout training recipe, and the Bayesian model that it implies.

With ℓ the loss of a row, torch's weight_decay minimises mean(ℓ) + ½ weight_decay ‖θ‖². Where ℓ is
c times the negative log-likelihood, that is dropout's objective if

    weight_decay = c l² p / N     for plain masks, where θ = M;
    weight_decay = c l² / (p N)   for inverted ones, where θ = p M.

A loss summed over a batch of B rows has B times the c.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from ppl_compare.errors import (
    InputError,
    listed,
    require_count,
    require_flag,
    require_fraction,
    require_positive,
    unknown,
)
from ppl_compare.model.likelihoods.registry import LIKELIHOODS
from ppl_compare.model.likelihoods.spec import LikelihoodSpec
from ppl_compare.model.priors import Prior


class Loss(NamedTuple):
    kind: str  # the likelihood whose negative logarithm it is
    factor: float = 1.0  # c τ
    has_precision: bool = False


NAMED_LOSSES = {
    "mse": Loss("gaussian", 2.0, True),
    "half-mse": Loss("gaussian", 1.0, True),
    "cross-entropy": Loss("categorical"),
    "binary-cross-entropy": Loss("bernoulli"),
    "gaussian-nll": Loss("heteroscedastic"),
}
MASKS = {"inverted": -1, "plain": 1}  # the power of p
REDUCTIONS = ("mean", "sum")
Model = TypeVar("Model", bound=Any)  # `pc.Model`, whose `from_torch` takes a recipe


def losses() -> dict[str, Loss]:
    """A likelihood whose loss has no name of its own gives it one, such as "poisson-nll"."""
    named = {loss.kind for loss in NAMED_LOSSES.values()}
    return NAMED_LOSSES | {f"{kind}-nll": Loss(kind) for kind in LIKELIHOODS if kind not in named}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of a dropout training run, and the prior and noise that they imply.

    Give all but one of the first five; that one is worked out. The defaults are torch's.

    Args:
        weight_decay: as torch's SGD and Adam take it, on weights and biases: 2λ for a term λ‖θ‖².
        length_scale: l, the inverse of the prior sd of a weight whose input is dropped.
        precision: τ, the inverse of the noise's variance. Only a squared error has one.
        drop_rate: the probability that a unit is dropped.
        rows: N, the number of training rows.
        masks: "inverted" divides by the keep probability in training; "plain" does not.
        loss: "mse" is (y − ŷ)², "half-mse" half of that; or a negative log-likelihood:
            "cross-entropy", "binary-cross-entropy", "gaussian-nll" (with a learned variance),
            "poisson-nll", "negative-binomial-nll", "student-t-nll" or "log-normal-nll".
        reduction: "mean", over a batch's rows and its `outputs`; or "sum", over `batch_size` rows.
    """

    weight_decay: float | None = None
    length_scale: float | None = None
    precision: float | None = None
    drop_rate: float | None = None
    rows: float | None = None
    masks: str = "inverted"
    loss: str = "mse"
    reduction: str = "mean"
    batch_size: int | None = None
    outputs: int = 1

    def __post_init__(self) -> None:
        self._check_conventions()
        # The product of these powers is 1.
        powers = {"weight_decay": -1, "length_scale": 2, "drop_rate": MASKS[self.masks], "rows": -1}
        if losses()[self.loss].has_precision:
            powers["precision"] = -1
        given = {name: value for name in powers if (value := getattr(self, name)) is not None}
        if len(given) != len(powers) - 1:
            raise InputError(
                f"Give all but one of {listed(powers)}, and that one is worked out; "
                f"this has {listed(given) or 'none'}."
            )
        logarithm = math.log(self._loss_factor())
        for name, value in given.items():
            if name == "drop_rate":
                value = 1 - require_fraction(name, value, allow_zero=True)
            logarithm += powers[name] * math.log(require_positive(name, value))
        (wanted,) = powers.keys() - given.keys()
        found = math.exp(min(-logarithm / powers[wanted], 700))
        if wanted == "drop_rate":
            if found > 1 + 1e-9:
                raise InputError(
                    f"No drop rate fits these values, for the keep probability would be "
                    f"{found:.3g}; change one of them."
                )
            found = max(0.0, 1 - found)
        object.__setattr__(self, wanted, found)

    def model(self, network: Model, *, inputs: int, drop_inputs: bool = False) -> Model:
        """`network`, with the prior and the likelihood that this recipe implies for it.

        Nothing is standardised: the data must be in the units in which the network was trained,
        and have the recipe's number of rows.

        Args:
            network: a `Model` of dense layers.
            inputs: how many inputs it has.
            drop_inputs: whether those were dropped too.
        """
        if network.conv or network.network:
            raise InputError(
                "For any but a dense network, use Model.from_torch(module, recipe=...)."
            )
        rate: Any = self.drop_rate
        rates = [rate * require_flag("drop_inputs", drop_inputs), *[rate] * len(network.hidden)]
        fan_ins = [require_count("inputs", inputs), *network.hidden]
        same = network.likelihood.kind == losses()[self.loss].kind
        stated = LikelihoodSpec(settings=network.likelihood.settings if same else {})
        return replace(network, **self.implied(fan_ins, rates), likelihood=self.likelihood(stated))

    def implied(self, fan_ins: Sequence[int], rates: Sequence[float]) -> dict[str, Any]:
        """A model's keys. With one weight decay, each layer's prior depends on its drop rate."""
        scale, own_rate = (getattr(self, name) for name in ("length_scale", "drop_rate"))

        def sd(rate: float) -> float:
            return ((1 - rate) / (1 - own_rate)) ** (MASKS[self.masks] / 2) / scale

        scales = [sd(rate) * math.sqrt(fan_in) for fan_in, rate in zip(fan_ins, rates, strict=True)]
        return {"standardize": False, "prior": Prior(scales, sd(0), self.rows)}

    def likelihood(self, stated: LikelihoodSpec) -> LikelihoodSpec:
        """That of its loss. `stated` may add what a loss does not say, such as a head's `scale`."""
        loss, precision = losses()[self.loss], self.precision
        if stated.stated not in (None, loss.kind) or (precision and stated.noise_sd != "learned"):
            raise InputError(
                f"The recipe's loss, {self.loss}, already sets a {loss.kind} likelihood; give "
                "either a Recipe, or a prior and a likelihood."
            )
        noise = precision**-0.5 if precision else stated.noise_sd
        return replace(stated, kind=loss.kind, noise_sd=noise)

    def require_outputs(self, width: int) -> None:
        """A mean over a batch is over its targets too. The network has `width` outputs."""
        kind = LIKELIHOODS[losses()[self.loss].kind]
        targets = width // kind(1).width
        if self.reduction == "mean" and kind(self.outputs).targets != kind(targets).targets:
            raise InputError(
                f"The network has {targets} outputs; give the recipe outputs={targets}."
            )

    def _loss_factor(self) -> float:
        kind, factor, _ = losses()[self.loss]
        if self.reduction == "sum":
            return factor * (self.batch_size or 1)
        return factor / LIKELIHOODS[kind](self.outputs).targets

    def _check_conventions(self) -> None:
        for name, valid in (("masks", MASKS), ("loss", losses()), ("reduction", REDUCTIONS)):
            if getattr(self, name) not in tuple(valid):
                raise unknown(name, getattr(self, name), valid)
        require_count("outputs", self.outputs)
        if self.reduction == "sum":
            require_count("For a summed loss, batch_size", self.batch_size)
        if not losses()[self.loss].has_precision and self.precision is not None:
            raise InputError(f"{self.loss.capitalize()} has no precision; leave it out.")
