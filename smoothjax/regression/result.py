"""What `fit` returns."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax._arrays import ArrayLike, direct_call, is_traced
from smoothjax._pytree import Node
from smoothjax.losses.objects import BaseLoss
from smoothjax.regression.inputs import column_names, matrix
from smoothjax.solvers.status import Status


class Fit(Node):
    """A fitted linear model; a pytree. With k levels, every field has a first axis of length k.

    Attributes
    ----------
    params
        The intercept, if the model has one, and then `coef`.
    loss
        The loss that was minimised, with any automatic bandwidth or threshold filled in.
    status
        A `Status` code.
    steps
        The number of solver steps taken.
    """

    leaves = ("params", "loss", "status", "steps")

    def __init__(
        self, params: Any, loss: BaseLoss, status: Any, steps: Any, has_intercept: bool
    ) -> None:
        self.params, self.loss, self.status, self.steps = params, loss, status, steps
        self.has_intercept = has_intercept
        self.columns: tuple[Any, ...] | None = None

    @property
    def coef(self) -> Any:
        """One coefficient for each column of X."""
        return self.params[..., int(self.has_intercept) :]

    @property
    def intercept(self) -> Any:
        """The intercept; 0 if the model has none."""
        return self.params[..., : int(self.has_intercept)].sum(axis=-1)

    @property
    def bandwidth(self) -> Any:
        """The bandwidth of the loss; 0 if it was not smoothed."""
        return self.loss.bandwidth + 0 * self.steps.astype(self.params.dtype)

    @property
    def converged(self) -> Any:
        return self.status == int(Status.CONVERGED)

    @property
    def message(self) -> str:
        """The worst status, in words."""
        return Status(int(self.status.max())).message

    def predict(self, X: ArrayLike) -> Any:
        """The fitted values at X, of shape (n,), or (n, k) for k levels.

        For `Hinge` and `Logistic` these are scores, positive for the class +1.
        """
        names, X = column_names(X), matrix(X)
        if None not in (names, self.columns) and names != self.columns:
            raise ValueError(f"X has the columns {names}, but the fit had {self.columns}.")
        if X.shape[1] != self.coef.shape[-1]:
            raise ValueError(
                f"X has shape {X.shape}, but the fit had {self.coef.shape[-1]} columns; write a "
                "single row as [[x1, x2, ...]]."
            )
        if not (isinstance(X, jax.Array) or isinstance(self.params, jax.Array)):
            return np.inner(X, self.coef) + self.intercept
        if is_traced(X, self):
            return self._linear(X)
        with direct_call(self.params.dtype if isinstance(self.params, jax.Array) else X.dtype):
            return self._linear(X)

    def _linear(self, X: Any) -> jax.Array:
        return jnp.inner(X, self.coef, precision="highest") + jnp.asarray(self.intercept)[None]
