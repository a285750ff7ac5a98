"""A model bound to the shape of its data: the one definition that every method fits."""

from dataclasses import dataclass, field
from typing import Self

from ppl_compare.model.likelihoods.base import Likelihood, Parameters, Units
from ppl_compare.model.namespace import Array, Namespace
from ppl_compare.model.networks.base import Image, Masks, Network
from ppl_compare.model.networks.registry import NETWORKS
from ppl_compare.model.priors import HALF_LOG_2PI
from ppl_compare.model.spec import Model


@dataclass(frozen=True)
class BoundModel:
    """Its vector z holds the network's u, then the logarithms of the likelihood's parameters."""

    network: Network
    likelihood: Likelihood
    spec: Model = field(compare=False)

    @classmethod
    def of(
        cls,
        spec: Model,
        kind: type[Likelihood],
        inputs: int,
        units: Units,
        image: Image | None = None,
    ) -> Self:
        """For so many `inputs`, and outputs in these `units`."""
        likelihood = kind.bind(spec.likelihood, units, spec.single_logit)
        name, settings = spec.architecture
        settings |= {"image": image} if name == "layers" else {}
        network = NETWORKS[name].build(settings, inputs, likelihood.width, spec.prior)
        return cls(network, likelihood, spec)

    @property
    def size(self) -> int:
        return self.network.size + self.likelihood.size

    @property
    def has_one_mode(self) -> bool:
        return self.network.is_linear and self.likelihood.log_concave

    def parameters(self, xp: Namespace, z: Array) -> dict[str, Array]:
        """The named weights, learned scales and noise that z (..., size) stands for."""
        size = self.network.size
        return self.network.weights(xp, z[..., :size]) | self.likelihood.split(
            xp.exp(z[..., size:])
        )

    def log_prior(self, xp: Namespace, z: Array) -> Array:
        size = self.network.size
        normal = -0.5 * (z[..., :size] ** 2).sum(-1) - size * HALF_LOG_2PI
        return normal + self.likelihood.log_prior(xp, z[..., size:])

    def f(self, xp: Namespace, parameters: Parameters, x: Array, masks: Masks = ()) -> Array:
        """(..., row, output), in the network's units."""
        return self.likelihood.to_f(xp, self.network.apply(xp, parameters, x, masks))

    def log_likelihood(
        self, xp: Namespace, parameters: Parameters, x: Array, y: Array, masks: Masks = ()
    ) -> Array:
        """(..., row)."""
        return self.likelihood.log_prob(xp, self.f(xp, parameters, x, masks), y, parameters)
