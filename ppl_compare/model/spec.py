"""What the user states: the architecture, the prior and the likelihood."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from ppl_compare.errors import InputError, require_count, require_flag, require_positive, unknown
from ppl_compare.model.convolution import Conv, Image

if TYPE_CHECKING:
    from ppl_compare.model.recipe import Recipe

ACTIVATIONS = ("relu", "tanh", "sigmoid", "gelu")
KINDS = ("gaussian", "categorical")
LEARNED = "learned"
MOST_LAYERS = 100  # hidden and convolutional; compiling a sampler for more takes minutes

Section = TypeVar("Section", "Prior", "Likelihood", "Model", Conv)


@dataclass(frozen=True)
class Prior:
    """Weights are N(0, weight_sd² / fan_in) and biases N(0, bias_sd²).

    `weight_sd` is a number, one number a weight layer, or "learned": log weight_sd ~ N(0, 1).
    A prior that a weight decay implies holds only for its number of training `rows`.
    """

    weight_sd: float | Sequence[float] | Literal["learned"] = 1.4142
    bias_sd: float = 1.0
    rows: float | None = None

    def __post_init__(self) -> None:
        if is_list(self.weight_sd):
            scales: Any = self.weight_sd
            _set(self, weight_sd=tuple(require_positive("weight_sd", sd) for sd in scales))
        elif self.weight_sd != LEARNED:
            other = ', one such number a layer, or "learned"'
            _set(self, weight_sd=require_positive("weight_sd", self.weight_sd, other))
        _set(self, bias_sd=require_positive("bias_sd", self.bias_sd))
        if self.rows is not None:
            _set(self, rows=require_positive("rows", self.rows))


@dataclass(frozen=True)
class Likelihood:
    """Gaussian or categorical; with no `kind`, it follows from the target.

    A fixed `noise_sd` is in the target's own units. A learned one is half-normal with scale
    `noise_prior_sd`, in standardised units where the model standardises.
    """

    kind: Literal["gaussian", "categorical"] | None = None
    noise_sd: float | Literal["learned"] = "learned"
    noise_prior_sd: float = 1.0

    def __post_init__(self) -> None:
        if self.kind is not None and self.kind not in KINDS:
            raise unknown("likelihood kind", self.kind, KINDS)
        if is_list(self.noise_sd) or self.noise_sd != LEARNED:
            _set(self, noise_sd=require_positive("noise_sd", self.noise_sd, ' or "learned"'))
            if self.kind == "categorical":
                raise InputError("A categorical likelihood has no noise: leave noise_sd out.")
        _set(self, noise_prior_sd=require_positive("noise_prior_sd", self.noise_prior_sd))

    @property
    def stated(self) -> str | None:
        """The kind, where the model settles it, as a fixed noise does too."""
        return self.kind or ("gaussian" if self.noise_sd != LEARNED else None)


@dataclass(frozen=True, init=False)
class Model:
    """A Bayesian neural network. The arguments are the keys of a model's TOML file.

    >>> Model(hidden=[20], prior={"weight_sd": "learned"}, likelihood={"noise_sd": 0.1})
    """

    hidden: tuple[int, ...]
    activation: str
    bias: bool
    standardize: bool
    prior: Prior
    likelihood: Likelihood
    conv: tuple[Conv, ...]
    image: Image | None
    single_logit: bool

    def __init__(
        self,
        hidden: Sequence[int] = (50,),
        *,
        activation: str = "relu",
        bias: bool = True,
        standardize: bool = True,
        prior: Prior | Mapping[str, Any] | None = None,
        likelihood: Likelihood | Mapping[str, Any] | None = None,
        conv: Sequence[Conv | Mapping[str, Any]] = (),
        image: Sequence[int] | None = None,
        single_logit: bool = False,
    ) -> None:
        if not is_list(conv):
            raise InputError("conv must be a list of tables such as [{channels = 8, kernel = 3}].")
        if image is not None and not (len(conv) and is_list(image) and len(image) == 3):
            raise InputError("image must be [channels, height, width], and needs a conv.")
        if not is_list(hidden):
            raise InputError(f"hidden must be a list of widths such as [50], not {hidden!r}.")
        if (depth := len(hidden) + len(conv)) > MOST_LAYERS:
            raise InputError(
                f"The network has {depth:,} hidden layers, above the limit of {MOST_LAYERS}; "
                "use fewer."
            )
        if activation not in ACTIVATIONS:
            raise unknown("activation", activation, ACTIVATIONS)
        _set(
            self,
            hidden=tuple(require_count("Each width in hidden", width) for width in hidden),
            activation=activation,
            bias=require_flag("bias", bias),
            standardize=require_flag("standardize", standardize),
            prior=_from_table(Prior, prior),
            likelihood=_from_table(Likelihood, likelihood),
            conv=tuple(_from_table(Conv, table) for table in conv),
            image=None
            if image is None
            else tuple(require_count("Each size in image", n) for n in image),
            single_logit=require_flag("single_logit", single_logit),
        )
        scales, layers = self.prior.weight_sd, len(self.conv) + len(self.hidden) + 1
        if isinstance(scales, tuple) and len(scales) != layers:
            raise InputError(
                f"weight_sd has {len(scales)} numbers but the network has {layers} weight layers; "
                "give one for each, or a single number."
            )

    @classmethod
    def load(cls, name_or_path: str | Path) -> "Model":
        """A named model, such as "mlp-50", or the one in a TOML file."""
        named = named_models()
        path = named.get(name_or_path) if isinstance(name_or_path, str) else None
        path = path or Path(name_or_path)
        if not path.is_file():
            raise InputError(
                f"There is no model or file {str(name_or_path)!r}; "
                f"give the path of a TOML file or one of: {', '.join(named)}."
            )
        try:
            return _from_table(Model, tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
            raise InputError(f"{path} cannot be read as TOML: {error}.") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def from_torch(
        cls,
        module: Any,
        *,
        prior: Prior | Mapping[str, Any] | None = None,
        likelihood: Likelihood | Mapping[str, Any] | None = None,
        recipe: "Recipe | None" = None,
        image: Sequence[int] | None = None,
    ) -> "Model":
        """The architecture of an `nn.Sequential`. Like the module, it standardises nothing.

        State the `prior` and `likelihood`, or give the training `recipe` that implies them.
        """
        from ppl_compare.methods.torch_import import model_of

        return model_of(module, recipe, prior=prior, likelihood=likelihood, image=image)

    def to_dict(self) -> dict[str, Any]:
        """The arguments that build this model again.

        Stored fits are keyed on them, so one that is new or rare is left out unless it is used.
        """
        stated = asdict(self)
        if self.prior.rows is None:
            del stated["prior"]["rows"]
        unused = ("conv", "image") * (not self.conv) + ("single_logit",) * (not self.single_logit)
        return {key: value for key, value in stated.items() if key not in unused}


def named_models() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    # The wheel carries models/ inside the package; a checkout has it alongside.
    folder = package / "models" if (package / "models").is_dir() else package.parent / "models"
    return dict(sorted((path.stem, path) for path in folder.glob("*.toml")))


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)


def _from_table(section: type[Section], table: object) -> Section:
    if isinstance(table, section):
        return table
    table = {} if table is None else table
    name, keys = section.__name__.lower(), [field.name for field in fields(section)]
    if not isinstance(table, Mapping):
        raise InputError(f"{name} must be a table with keys among: {', '.join(keys)}.")
    for key in table:
        if key not in keys:
            raise unknown(f"{name} key", key, keys)
    return section(**table)


def _set(frozen: object, **values: object) -> None:
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
