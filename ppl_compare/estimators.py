"""The Bayesian network as a scikit-learn regressor and classifier."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ppl_compare.api.fit import fit
from ppl_compare.data.dataset import Dataset
from ppl_compare.errors import InputError
from ppl_compare.model.spec import Model

__all__ = ["BayesianClassifier", "BayesianRegressor"]


class _Estimator(BaseEstimator):
    def __init__(
        self,
        model: Model | str | Path = "mlp-50",
        method: str = "dropout",
        *,
        options: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        number: Sequence[str] = (),
    ) -> None:
        """
        Args:
            model: a `Model`, the name of one, or the path of its TOML file.
            method, options: as for `ppl_compare.fit`.
            random_state: the seed of the fit.
            number: columns ("x0", "x1", ..., "y") in which a code such as -999 is a real number.
        """
        self.model = model
        self.method = method
        self.options = options
        self.random_state = random_state
        self.number = number

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _validated(self, x: Any, y: Any, **checks: Any) -> tuple[np.ndarray, np.ndarray]:
        return validate_data(
            self, x, y, dtype=float, ensure_all_finite="allow-nan", ensure_min_samples=2, **checks
        )

    def _fit(self, data: Dataset) -> Self:
        model = self.model if isinstance(self.model, Model) else Model.load(self.model)
        if "seed" in (self.options or {}):
            raise InputError("The seed is no option of an estimator; give random_state.")
        seed: Any = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        self.posterior_ = fit(model, data, self.method, seed=seed, **self.options or {})
        return self

    def _table(self, x: Any) -> pd.DataFrame:
        check_is_fitted(self)
        rows = validate_data(self, x, dtype=float, ensure_all_finite="allow-nan", reset=False)
        return self.posterior_.predict(rows)


class BayesianRegressor(RegressorMixin, _Estimator):
    """Regression on numeric inputs. After `fit`, `posterior_` holds the `Posterior`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        x, y = self._validated(X, y, multi_output=True, y_numeric=True)
        self.target_shape_ = y.shape[1:]
        return self._fit(Dataset(x, y, task="regression", number=self.number))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean; with `return_std`, also the sd of a new observation."""
        table = self._table(X)
        mean, sd = (
            table.filter(regex=f"^{name}").to_numpy(copy=True).reshape(-1, *self.target_shape_)
            for name in ("mean", "predictive_sd")
        )
        return (mean, sd) if return_std else mean


class BayesianClassifier(ClassifierMixin, _Estimator):
    """Classification of numeric inputs.

    After `fit`, `posterior_` holds the `Posterior`, whose classes are positions in `classes_`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        x, y = self._validated(X, y)
        check_classification_targets(y)
        self.classes_, positions = np.unique(y, return_inverse=True)
        return self._fit(Dataset(x, positions, task="classification", number=self.number))

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._table(X).filter(regex="^p_").to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
