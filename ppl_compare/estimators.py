"""The Bayesian network as a scikit-learn regressor and classifier."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ppl_compare.api.fit import fit
from ppl_compare.data.dataset import Dataset, index_of, require_same_order
from ppl_compare.errors import InputError
from ppl_compare.model.spec import Model

__all__ = ["BayesianClassifier", "BayesianRegressor"]


class _Estimator(BaseEstimator):
    def __init__(
        self,
        model: Model | str | Path = "mlp-50",
        method: str = "dropout",
        *,
        likelihood: str | None = None,
        options: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        number: Sequence[str] = (),
    ) -> None:
        """
        Args:
            model: a `Model`, the name of one, or the path of its TOML file.
            method, options: as for `ppl_compare.fit`.
            likelihood: a kind, such as "poisson", in place of the model's.
            random_state: the seed of the fit.
            number: columns in which a code such as -999 is a real number: "x0", "x1", ... or "y",
                or their own names in a frame that has text columns.
        """
        self.model = model
        self.method = method
        self.likelihood = likelihood
        self.options = options
        self.random_state = random_state
        self.number = number

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "posterior_")

    def _validated(self, x: Any, y: Any, **checks: Any) -> tuple[Any, np.ndarray]:
        """One of several targets may be blank, which scikit-learn's own check would refuse."""
        # If this fit fails, an earlier posterior must not answer for its columns and classes.
        self.__dict__.pop("posterior_", None)
        require_same_order(index_of(x), y)
        blank = np.asarray(pd.isna(y))
        if gaps := blank.ndim == 2 and blank.any() and not blank.all(axis=1).any():
            y = np.where(blank, 0, y).astype(float)
        # A frame with text or dates is read as `Dataset` reads it. Only its shape is checked here.
        self.reads_frames_ = isinstance(x, pd.DataFrame) and not all(
            map(is_numeric_dtype, x.dtypes)
        )
        checked = pd.DataFrame(0.0, x.index, x.columns) if self.reads_frames_ else x
        numbers, y = validate_data(
            self,
            checked,
            y,
            dtype=float,
            ensure_all_finite="allow-nan",
            ensure_min_samples=2,
            **checks,
        )
        return x if self.reads_frames_ else numbers, np.where(blank, np.nan, y) if gaps else y

    def _fit(self, data: Dataset, usual: str | None = None) -> Self:
        """`usual` is the likelihood, if neither the estimator nor its model names one."""
        model = self.model if isinstance(self.model, Model) else Model.load(self.model)
        model = model.with_likelihood(self.likelihood or model.likelihood.kind or usual)
        if "seed" in (self.options or {}):
            raise InputError("The seed is no option of an estimator; give random_state.")
        seed: Any = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        self.posterior_ = fit(model, data, self.method, seed=seed, **self.options or {})
        return self

    def _table(self, x: Any) -> pd.DataFrame:
        check_is_fitted(self)
        if self.reads_frames_:
            return self.posterior_.predict(
                validate_data(self, x, skip_check_array=True, reset=False)
            )
        rows = validate_data(self, x, dtype=float, ensure_all_finite="allow-nan", reset=False)
        return self.posterior_.predict(rows)


class BayesianRegressor(RegressorMixin, _Estimator):
    """Regression. After `fit`, `posterior_` holds the `Posterior`."""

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

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictive mean."""
        require_same_order(index_of(X), y)
        return super().score(X, y, sample_weight)


class BayesianClassifier(ClassifierMixin, _Estimator):
    """Classification.

    y is one column of labels, or several of 0 and 1 (multi-label), which take the Bernoulli
    likelihood. After `fit`, `posterior_` holds the `Posterior`, whose classes are positions in
    `classes_`.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        several = np.asarray(y).shape[1:2] > (1,)
        x, y = self._validated(X, y, multi_output=several)
        if several:
            self.classes_ = np.arange(y.shape[1])
            return self._fit(Dataset(x, y, task="classification", number=self.number), "bernoulli")
        check_classification_targets(y)
        self.classes_, positions = np.unique(y, return_inverse=True)
        return self._fit(Dataset(x, positions, task="classification", number=self.number))

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._table(X).filter(regex="^p_").to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        labels = self._table(X).filter(regex="^label").to_numpy(copy=True)
        return labels if labels.shape[1] > 1 else self.classes_[labels[:, 0]]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        require_same_order(index_of(X), y)
        return super().score(X, y, sample_weight)
