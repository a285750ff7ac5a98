"""What the user states: the architecture, the prior and the likelihood."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ppl_compare.errors import InputError, require_count, require_flag, unknown
from ppl_compare.model.fields import assign, from_table, is_list
from ppl_compare.model.likelihoods.registry import DEFAULTS, LIKELIHOODS, read_spec
from ppl_compare.model.likelihoods.spec import LikelihoodSpec
from ppl_compare.model.networks.base import Image
from ppl_compare.model.networks.convolution import Conv
from ppl_compare.model.networks.layers import ACTIVATIONS
from ppl_compare.model.networks.registry import NETWORKS
from ppl_compare.model.priors import Prior
from ppl_compare.model.recipe import Recipe

MOST_LAYERS = 100  # hidden and convolutional; compiling a sampler for more takes minutes
LAYER_KEYS = ("hidden", "activation", "bias", "conv")


@dataclass(frozen=True, init=False)
class Model:
    """A Bayesian neural network. The arguments are the keys of a model's TOML file.

    >>> Model(hidden=[20], prior={"weight_sd": "learned"}, likelihood={"noise_sd": 0.1})

    Args:
        hidden: the width of each hidden layer. With none it is linear or softmax regression.
        activation: "relu", "tanh", "sigmoid" or "gelu".
        bias: whether the layers have biases.
        standardize: whether inputs and numeric targets are centred and scaled by the training
            rows. The priors then apply in those units.
        prior: `weight_sd` (a number, one for each weight layer, or "learned") and `bias_sd`.
        likelihood: its `kind`, such as "poisson", which by default follows from the target. Or a
            dict with that, `noise_sd` ("learned", or in the target's units a number or one for each
            target), `noise_prior_sd`, and the kind's own keys.
        conv: convolutions before the hidden layers, each with `channels` and `kernel`, and
            optionally `stride`, `padding`, `activate`, `pool` and `pooling`.
        image: [channels, height, width], for flat rows that are not one square channel.
        single_logit: for two classes, one output: the log odds of the second.
        network: in place of the layers above, another `kind` of network and its settings.
    """

    hidden: tuple[int, ...]
    activation: str
    bias: bool
    standardize: bool
    prior: Prior
    likelihood: LikelihoodSpec
    conv: tuple[Conv, ...]
    image: Image | None
    single_logit: bool
    network: Mapping[str, Any] | None = field(hash=False, repr=False)

    def __init__(
        self,
        hidden: Sequence[int] = (50,),
        *,
        activation: str = "relu",
        bias: bool = True,
        standardize: bool = True,
        prior: Prior | Mapping[str, Any] | None = None,
        likelihood: LikelihoodSpec | Mapping[str, Any] | str | None = None,
        conv: Sequence[Conv | Mapping[str, Any]] = (),
        image: Sequence[int] | None = None,
        single_logit: bool = False,
        network: Mapping[str, Any] | None = None,
    ) -> None:
        _check_layers(hidden, activation, conv, image)
        assign(
            self,
            hidden=tuple(require_count("Each width in hidden", width) for width in hidden),
            activation=activation,
            bias=require_flag("bias", bias),
            standardize=require_flag("standardize", standardize),
            prior=from_table(Prior, prior, "prior"),
            likelihood=read_spec(likelihood),
            conv=tuple(from_table(Conv, table, "conv") for table in conv),
            image=_image(image),
            single_logit=require_flag("single_logit", single_logit),
            network=network,
        )
        scales, layers = self.prior.weight_sd, len(self.conv) + len(self.hidden) + 1
        if network is not None:
            name = network.get("kind") if isinstance(network, Mapping) else network
            if name not in (others := [each for each in NETWORKS if each != "layers"]):
                raise unknown("network kind", name, others)
        elif isinstance(scales, tuple) and len(scales) != layers:
            raise InputError(
                f"weight_sd has {len(scales)} numbers but the network has {layers} weight layers; "
                "give one for each, or a single number."
            )

    @classmethod
    def load(cls, name_or_path: str | Path) -> "Model":
        """The model of that name, such as "mlp-50", or the one in the TOML file at that path."""
        named = named_models()
        path = named.get(name_or_path) if isinstance(name_or_path, str) else None
        path = path or Path(name_or_path)
        if not path.is_file():
            raise InputError(
                f"There is no model or file {str(name_or_path)!r}; "
                f"give the path of a TOML file or one of: {', '.join(named)}."
            )
        try:
            return from_table(Model, tomllib.loads(path.read_text(encoding="utf-8-sig")), "model")
        except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
            raise InputError(f"{path} cannot be read as TOML: {error}.") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def from_torch(
        cls,
        module: Any,
        *,
        example: Any = None,
        prior: Prior | Mapping[str, Any] | None = None,
        likelihood: LikelihoodSpec | Mapping[str, Any] | str | None = None,
        recipe: Recipe | None = None,
        image: Sequence[int] | None = None,
    ) -> "Model":
        """The architecture of a torch module. Like the module, it standardises nothing.

        Args:
            module: any `nn.Module` that takes one tensor. Its trained weights are not kept, but
                its buffers and frozen parameters are.
            example: a few rows of its input, such as `x[:2]`, on which it is traced and checked.
                An `nn.Sequential` of plain layers needs none.
            prior, likelihood: as for `Model`.
            recipe: in place of the prior, the training settings that imply it and the likelihood.
            image: [channels, height, width], if it convolves rows that are given flat.
        """
        from ppl_compare.model.importing.module import read_module

        stated = read_spec(likelihood)
        if recipe is not None:
            if not isinstance(recipe, Recipe) or prior:
                raise InputError("Give either a Recipe, or a prior and a likelihood.")
            stated = recipe.likelihood(stated)
        imported, stated = read_module(module, example, _image(image), stated)
        keys: dict[str, Any] = {**imported.settings, "standardize": False, "prior": prior}
        keys |= imported.implied_by(recipe) if recipe else {}
        if (kind := stated.stated) and not LIKELIHOODS[kind].one_hot:
            keys["single_logit"] = False
        return cls(**keys, likelihood=stated)

    def with_likelihood(self, kind: str | None) -> "Model":
        """The same model under another `kind` of likelihood, if one is given."""
        if kind in (None, self.likelihood.kind):
            return self
        return replace(self, likelihood=read_spec(self.likelihood.to_dict() | {"kind": kind}))

    @property
    def label(self) -> str:
        """A short name for a table. It leaves out a likelihood that follows from the target."""
        widths, kind = "x".join(map(str, self.hidden)), self.likelihood.kind
        layers = f"mlp-{widths}" if widths else "linear"
        name = self.network.get("name", self.network["kind"]) if self.network else layers
        return name + f"-{kind}" * (kind not in (None, *DEFAULTS.values()))

    @property
    def architecture(self) -> tuple[str, dict[str, Any]]:
        """The kind of network, and its settings."""
        if self.network is None:
            return "layers", {key: getattr(self, key) for key in LAYER_KEYS}
        return self.network["kind"], {k: v for k, v in self.network.items() if k != "kind"}

    def to_dict(self) -> dict[str, Any]:
        """The arguments that build this model again.

        Stored fits are keyed on them, so one that is new or rare is left out unless it is used.
        """
        stated = asdict(self) | {"likelihood": self.likelihood.to_dict()}
        if self.prior.rows is None:
            del stated["prior"]["rows"]
        unused = [*LAYER_KEYS] if self.network else ["network"]
        unused += ["conv", "image"] * (not self.conv) + ["single_logit"] * (not self.single_logit)
        return {key: value for key, value in stated.items() if key not in unused}


def named_models() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    # The wheel carries models/ inside the package; a checkout has it alongside.
    folder = package / "models" if (package / "models").is_dir() else package.parent / "models"
    return dict(sorted((path.stem, path) for path in folder.glob("*.toml")))


def _image(given: Any) -> tuple[int, ...] | None:
    if given is None:
        return None
    if not is_list(given) or len(given) != 3:
        raise InputError(f"image must be [channels, height, width], not {given!r}.")
    return tuple(require_count("Each size in image", size) for size in given)


def _check_layers(hidden: Any, activation: Any, conv: Any, image: Any) -> None:
    if not is_list(conv):
        raise InputError("conv must be a list of tables such as [{channels = 8, kernel = 3}].")
    if image is not None and not len(conv):
        raise InputError("image needs a conv; give one, or leave image out.")
    if not is_list(hidden):
        raise InputError(f"hidden must be a list of widths such as [50], not {hidden!r}.")
    if (depth := len(hidden) + len(conv)) > MOST_LAYERS:
        raise InputError(
            f"The network has {depth:,} hidden layers, above the limit of {MOST_LAYERS}; use fewer."
        )
    if activation not in ACTIVATIONS:
        raise unknown("activation", activation, ACTIVATIONS)
