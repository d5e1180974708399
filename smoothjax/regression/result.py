"""What `fit` returns."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax._arrays import ArrayLike, direct_call, is_traced, unwrapped
from smoothjax._pytree import Node
from smoothjax.data.containers import column_names, matrix
from smoothjax.data.source import Source
from smoothjax.data.sparse import Padded, is_sparse
from smoothjax.losses.base import BaseLoss
from smoothjax.status import Status


class Fit(Node):
    """A fitted linear model; a pytree. With k levels, every field has a first axis of length k.

    Attributes
    ----------
    params
        The intercept, if the model has one, and then `coef`.
    loss
        The loss that was minimised, with any automatic bandwidth or threshold filled in.
    penalty
        The penalty, or None.
    status
        A `Status` code.
    steps
        The number of solver steps taken.
    gap
        For an exact fit with no penalty, the duality gap: the most by which the mean loss can
        exceed its minimum. None for any other.
    """

    leaves: ClassVar[tuple[str, ...]] = ("params", "loss", "status", "steps", "gap", "penalty")

    def __init__(
        self, params: Any, loss: BaseLoss, status: Any, steps: Any, gap: Any, has_intercept: bool
    ) -> None:
        self.params, self.loss, self.status, self.steps = params, loss, status, steps
        self.gap, self.has_intercept = gap, has_intercept
        self.penalty: Any = None
        self.many_levels = False
        """Whether the last of the leading axes runs over quantile levels."""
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

    def predict(self, X: ArrayLike, *, rearrange: bool = True) -> Any:
        """The fitted values at X, of shape (n,), or (n, k) for k levels.

        Where the lines of several quantiles cross, each row's values are sorted into the order of
        their levels; `rearrange=False` gives the lines themselves. For `Hinge` and `Logistic` the
        values are scores, positive for the class +1.
        """
        names, X = column_names(X), matrix(X)
        if None not in (names, self.columns) and names != self.columns:
            raise ValueError(f"X has the columns {names}, but the fit had {self.columns}.")
        if X.shape[1] != self.coef.shape[-1]:
            raise ValueError(
                f"X has shape {X.shape}, but the fit had {self.coef.shape[-1]} columns; write a "
                "single row as [[x1, x2, ...]]."
            )
        if isinstance(X, Source):
            return np.concatenate(
                [self.predict(piece, rearrange=rearrange) for piece in X.pieces()]
            )
        if is_sparse(X) and is_traced(self):
            rows = Padded.of(X, self.params.dtype)
            lines = rows.apply(jnp.moveaxis(self.coef, -1, 0)) + self.intercept[None]
            return self._ordered(jnp, lines, rearrange)
        if is_sparse(X) or not (isinstance(X, jax.Array) or isinstance(self.params, jax.Array)):
            lines = X @ np.asarray(self.coef).reshape(self.status.size, X.shape[1]).T
            lines = lines.reshape(-1, *self.status.shape) + np.asarray(self.intercept)
            return self._ordered(np, lines, rearrange)
        dtype = self.params.dtype if isinstance(self.params, jax.Array) else X.dtype
        with direct_call(None if is_traced(X, self) else dtype):
            lines = jnp.inner(unwrapped(X), self.coef, precision="highest")
            return self._ordered(jnp, lines + jnp.asarray(self.intercept)[None], rearrange)

    def _ordered(self, xp: Any, lines: Any, rearrange: bool) -> Any:
        if not (rearrange and self.many_levels):
            return lines
        # A level whose fit failed stays NaN, and takes no part.
        levels = xp.where(xp.isnan(self.params[..., 0]), xp.inf, self.loss.numbers()["quantile"])
        ranks = xp.argsort(xp.argsort(levels))[None]
        return xp.take_along_axis(xp.sort(lines, axis=-1), ranks, axis=-1)
