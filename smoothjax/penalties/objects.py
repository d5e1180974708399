"""The penalties that `fit` takes. Each is a pytree whose numbers may be traced, and they add."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import (
    ArrayLike,
    as_array,
    is_nonnegative,
    require,
    require_nonnegative,
    require_positive,
)
from smoothjax._backend import namespace
from smoothjax._pytree import Node
from smoothjax.penalties.terms import Folded, Jumps, Magnitudes, Norms, Squares, Term


class Penalty(Node):
    """Subclasses define `terms`. Calling a penalty on coefficients gives its value."""

    leaves: ClassVar[tuple[str, ...]] = ("strength", "weights")
    smooth: ClassVar[bool] = False

    def __init__(
        self, strength: ArrayLike, *, weights: ArrayLike | None = None, standardize: bool = False
    ) -> None:
        self.strength, self.standardize = as_array(strength), bool(standardize)
        self.weights = None if weights is None else as_array(weights)
        if np.ndim(self.strength):
            raise ValueError("strength must be one number; use fit_path for several.")
        require_nonnegative("strength", strength)
        require_nonnegative("weights", 0 if weights is None else weights)

    def terms(self, units: Array) -> list[Term]:
        """The penalty on `units` times the coefficients."""
        raise NotImplementedError

    def terms_like(self, units: Array) -> list[Term]:
        """`terms` in the array library of `units`. A user's own always get and may give JAX's."""
        xp = namespace(units)
        if type(self).terms.__module__ == __name__:
            return self.terms(units)
        with xp.calling_jax():
            return jax.tree.map(xp.asarray, self.terms(jnp.asarray(units)))

    @property
    def parts(self) -> tuple["Penalty", ...]:
        return (self,)

    @property
    def lacks_scale(self) -> bool:
        """Whether it has bends whose `scale` is automatic."""
        return any(isinstance(part, MCP) and part.scale is None for part in self.parts)

    def with_scale(self, scale: Any) -> Self:
        """With this in place of any automatic `scale`."""
        return self.replace(scale=scale) if self.lacks_scale else self

    def __add__(self, other: "Penalty") -> "Penalty":
        return Sum(*self.parts, *other.parts) if isinstance(other, Penalty) else NotImplemented

    def __mul__(self, factor: ArrayLike) -> Self:
        require_nonnegative("A factor on a penalty", factor)
        return self.replace(strength=self.strength * factor)

    __rmul__ = __mul__
    __array_ufunc__ = None  # so that NumPy's numbers leave the product to us

    def __call__(self, coef: ArrayLike) -> Array:
        if any(part.standardize for part in self.parts):
            raise ValueError("A standardized penalty has a value only within a fit.")
        coef = jnp.asarray(coef, jnp.result_type(float, as_array(coef)))
        return jnp.array([term.value(coef) for term in self.terms(jnp.ones_like(coef))]).sum()

    def valid(self) -> Array:
        """For numbers that were traced when given."""
        valid: Any = np.True_
        for leaf in jax.tree.leaves(self):
            valid &= namespace(leaf).all(is_nonnegative(leaf))
        return valid

    def _each(self, kind: type[Term], units: Array, factor: Any = 1) -> Term:
        if self.weights is not None and np.shape(self.weights) != units.shape:
            raise ValueError(
                f"The penalty has {np.size(self.weights)} weights for {len(units)} columns."
            )
        weights = factor * self.strength * (1 if self.weights is None else self.weights)
        return kind().replace(weights=namespace(units).full_like(units, weights), units=units)


class Sum(Penalty):
    leaves = ("members",)

    def __init__(self, *members: Penalty) -> None:
        self.members = members

    @property
    def parts(self) -> tuple[Penalty, ...]:
        return self.members

    def terms(self, units: Array) -> list[Term]:
        return [term for part in self.parts for term in part.terms(units)]

    def with_scale(self, scale: Any) -> Self:
        return self.replace(members=tuple(part.with_scale(scale) for part in self.parts))

    def __mul__(self, factor: ArrayLike) -> Self:
        return self.replace(members=tuple(part * factor for part in self.parts))

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


class L1(Penalty):
    """The lasso: strength * sum w |coef|.

    Parameters
    ----------
    strength
        Not negative. It is weighed against the mean loss.
    weights
        One for each column; 0 leaves a column unpenalised.
    standardize
        Whether to measure each coefficient in units of its column's standard deviation.

    Examples
    --------
    >>> print(sj.fit([-1, 1], [-3, 3], sj.Squared(), penalty=sj.L1(1.0)).coef.round(4))
    [2.]
    """

    def terms(self, units: Array) -> list[Term]:
        return [self._each(Magnitudes, units)]


class L2(Penalty):
    """Ridge: strength / 2 * sum w coef^2. Options are as in `L1`.

    Examples
    --------
    >>> print((sj.L2(1.0) + sj.L1(2.0))([3.0, -1.0]))
    13.0
    """

    smooth = True

    def terms(self, units: Array) -> list[Term]:
        return [self._each(Squares, units)]


class ElasticNet(Penalty):
    """L1(strength * l1_ratio) + L2(strength * (1 - l1_ratio)). Options are as in `L1`.

    Examples
    --------
    >>> print(sj.ElasticNet(2.0, 0.5)([3.0, -1.0]))
    9.0
    """

    leaves = (*Penalty.leaves, "l1_ratio")

    def __init__(self, strength: ArrayLike, l1_ratio: ArrayLike = 0.5, **options: Any) -> None:
        super().__init__(strength, **options)
        require("l1_ratio", l1_ratio, lambda ratio: (ratio >= 0) & (ratio <= 1), "from 0 to 1")
        self.l1_ratio = as_array(l1_ratio)

    def valid(self) -> Array:
        return super().valid() & (self.l1_ratio <= 1)

    def terms(self, units: Array) -> list[Term]:
        return [
            self._each(Magnitudes, units, self.l1_ratio),
            self._each(Squares, units, 1 - self.l1_ratio),
        ]


class MCP(Penalty):
    """The minimax concave penalty, whose slope falls from s at 0 to nothing at gamma s scale.

    Here s is the strength. It is not convex: a fit is the stationary point reached from the lasso.

    Parameters
    ----------
    scale
        What turns a strength into a coefficient. By default it is 1; but a strength has no units
        beside `Quantile`, so there it is a robust standard deviation of the noise, and beside
        `Absolute` half of that. `Fit.penalty` then holds it.

    Examples
    --------
    >>> print(sj.MCP(1.0, gamma=3)([0.0, 100.0]))
    1.5
    """

    leaves = (*Penalty.leaves, "gamma", "scale")
    flat: ClassVar[int] = 0
    scale: Any = None

    def __init__(
        self,
        strength: ArrayLike,
        gamma: ArrayLike = 3.0,
        *,
        scale: ArrayLike | None = None,
        **options: Any,
    ) -> None:
        super().__init__(strength, **options)
        require("gamma", gamma, lambda g: (g > self.flat) & (g < np.inf), f"above {self.flat}")
        require_positive("scale", 1 if scale is None else scale)
        self.gamma, self.scale = as_array(gamma), None if scale is None else as_array(scale)

    def valid(self) -> Array:
        return super().valid() & (self.gamma > self.flat) & (self.scale is None or self.scale > 0)

    def terms(self, units: Array) -> list[Term]:
        scale = namespace(units).full_like(units, 1 if self.scale is None else self.scale)
        end = (self.gamma * scale).astype(units.dtype)
        return [self._each(Folded, units).replace(flat=self.flat * scale, end=end)]


class SCAD(MCP):
    """Like `MCP`, but its slope stays s up to |coef| = s scale before it starts to fall.

    Examples
    --------
    >>> print(sj.SCAD(1.0, gamma=4)([0.5, 100.0]))
    3.0
    """

    flat = 1

    def __init__(self, strength: ArrayLike, gamma: ArrayLike = 3.7, **options: Any) -> None:
        super().__init__(strength, gamma, **options)


class FusedLasso(Penalty):
    """strength * sum |coef[j + 1] - coef[j]|. `standardize` is as in `L1`.

    Examples
    --------
    >>> print(sj.FusedLasso(0.5)([1.0, 1.0, 4.0, 3.0]))
    2.0
    """

    def __init__(self, strength: ArrayLike, *, standardize: bool = False) -> None:
        super().__init__(strength, standardize=standardize)

    def terms(self, units: Array) -> list[Term]:
        return [self._each(Jumps, units, np.arange(len(units)) > 0)]


class GroupLasso(Penalty):
    """strength * sum w_g * norm(coef[g]) over groups g. Add `L1` for the sparse group lasso.

    Parameters
    ----------
    groups
        Lists of column positions. They may overlap, and a column in none is unpenalised.
    weights
        One for each group; by default the square root of its size.

    Examples
    --------
    >>> print(sj.GroupLasso(1.0, [[0, 1], [1, 2]], weights=[1, 2])([3.0, 4.0, 0.0]))
    13.0
    """

    def __init__(
        self,
        strength: ArrayLike,
        groups: Iterable[Sequence[int]],
        *,
        weights: ArrayLike | None = None,
        standardize: bool = False,
    ) -> None:
        self.groups = tuple(map(_group, groups))
        if not self.groups or (weights is not None and np.shape(weights) != (len(self.groups),)):
            raise ValueError("Pass at least one group, and if weights, one for each group.")
        weights = np.sqrt([len(group) for group in self.groups]) if weights is None else weights
        super().__init__(strength, weights=weights, standardize=standardize)

    def terms(self, units: Array) -> list[Term]:
        """One for each layer of groups that do not overlap."""
        if (last := max(map(max, self.groups))) >= len(units):
            raise ValueError(
                f"A group names column {last}, but the last column is {len(units) - 1}."
            )
        layers: list[Any] = []
        for label, group in enumerate(map(list, self.groups), start=1):
            layer = next((ids for ids in layers if not ids[group].any()), None)
            if layer is None:
                layers.append(layer := np.zeros(len(units), np.int32))
            layer[group] = label
        xp = namespace(units)
        weights = xp.pad(xp.asarray(self.strength * self.weights, units.dtype), (1, 0))
        fields = {"units": units, "count": len(weights)}
        return [
            Norms().replace(weights=weights[ids], ids=xp.asarray(ids), **fields) for ids in layers
        ]


def _group(columns: Sequence[int]) -> tuple[int, ...]:
    array = np.asarray(columns)
    if array.size == 0:
        raise ValueError("A group is empty; each needs at least one column.")
    if (
        array.ndim != 1
        or array.dtype.kind not in "iu"
        or array.min() < 0
        or len(set(array)) < len(array)
    ):
        raise ValueError(
            f"A group is a list of different column positions from 0, not {columns!r}."
        )
    return tuple(array.tolist())
