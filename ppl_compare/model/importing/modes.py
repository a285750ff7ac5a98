"""Which of a module's parts MC dropout puts in train mode."""

import re
from collections.abc import Iterable

from torch import nn

from ppl_compare.model.importing.states import States

# Of torch's own modules, only these drop units in train mode.
DROPPING = re.compile("Dropout|Attention|Transformer|RNN|LSTM|GRU")
OTHER_NOISE = re.compile("StochasticDepth|DropPath|Augment|Masking")
LAYERS = (nn.modules.dropout._DropoutNd, nn.RNNBase, nn.MultiheadAttention)


def may_drop(module: nn.Module) -> bool:
    if hasattr(module, "running_mean") or OTHER_NOISE.search(_name(module)):
        return False
    return bool(DROPPING.search(_name(module))) or not _is_torch(module)


def own_classes(modules: Iterable[nn.Module]) -> list[list[nn.Module]]:
    """The user's own, by class, but for those whose name says that they drop units."""
    groups: dict[str, list[nn.Module]] = {}
    for each in modules:
        if not (_is_torch(each) or _name(each).endswith("Dropout")):
            groups.setdefault(_name(each), []).append(each)
    return [*groups.values()]


def left_off(module: nn.Module) -> dict[str, nn.Module]:
    """The dropout that is off beside some that was switched on, by hand or by its own `eval`."""

    def chosen() -> dict[str, nn.Module] | None:
        children = [c for each in module.modules() if not each.training for c in each.children()]
        if not any(_rate(each) and each.training for each in children):
            return None
        return {
            name: each for name, each in module.named_modules() if _rate(each) and not each.training
        }

    found = chosen()
    kinds = {type(each) for each in module.modules() if not _is_torch(each)}
    if found is None and any((k.train, k.eval) != (nn.Module.train, nn.Module.eval) for k in kinds):
        with States(module).swapped():
            module.eval()
            found = chosen()
    return found or {}


def _rate(module: nn.Module) -> float:
    return getattr(module, "p", getattr(module, "dropout", 0)) if isinstance(module, LAYERS) else 0


def _name(module: nn.Module) -> str:
    return getattr(module, "original_name", type(module).__name__)


def _is_torch(module: nn.Module) -> bool:
    return type(module).__module__.startswith(("torch.nn", "torch.ao"))
