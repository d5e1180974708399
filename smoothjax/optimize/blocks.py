"""Convex functions with proximal steps, for `slin`."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from smoothjax._arrays import ArrayLike, as_array, is_label, require, require_nonnegative
from smoothjax._backend import DEVICE
from smoothjax._pytree import Node, as_pytree
from smoothjax.optimize.fista import Quadratic
from smoothjax.penalties.terms import Term


class Block(Node):
    """A convex function of x. Subclasses define `value` and `prox`."""

    needs_even_metric: ClassVar[bool] = False

    def value(self, x: Array) -> Array:
        raise NotImplementedError

    def prox(self, center: Array, metric: Array, memory: Any) -> tuple[Array, Any]:
        """The minimiser of value(z) + sum metric (z - center)^2 / 2, and the next memory."""
        raise NotImplementedError

    def memory(self, x: Array, metric: Array) -> Any:
        """What the first `prox` is given. Later metrics are multiples of this one."""
        return ()

    def floor(self, z: Array, memory: Any) -> Array:
        """The height at z of the minorant from `prox`; below the value if that is inexact."""
        return self.value(z)

    def curvature(self, x: Array) -> Any:
        """Roughly the diagonal of the Hessian, or 0 to leave the metric to other blocks."""
        return 0


class Custom(Block):
    """A block from `value(x)` and `prox(center, metric)`, where the metric is shaped like x.

    Examples
    --------
    >>> value, prox = lambda x: ((x - 3) ** 2).sum() / 2, lambda c, d: (3 + d * c) / (1 + d)
    >>> pull = sj.blocks.Custom(value, prox)
    >>> print(sj.slin([pull, sj.L1(1.0)], np.zeros(1)).x.round(3))
    [2.]
    """

    leaves = ("functions",)

    def __init__(
        self, value: Callable[[Array], Array], prox: Callable[[Array, Array], Array]
    ) -> None:
        self.functions = (Partial(value), Partial(prox))

    def traced_at(self, x: Array) -> "Custom":
        """With any tracers that its functions close over as leaves."""
        value, prox = self.functions
        return self.replace(functions=(as_pytree(value, x), as_pytree(prox, x, x)))

    def value(self, x: Array) -> Array:
        return self.functions[0](x)

    def prox(self, center: Array, metric: Array, memory: Any) -> tuple[Array, Any]:
        return self.functions[1](center, metric), memory


class TermBlock(Block):
    leaves = ("term",)

    def __init__(self, term: Term) -> None:
        self.term = term

    def value(self, x: Array) -> Array:
        return self.term.value(x.ravel())

    def prox(self, center: Array, metric: Array, memory: Any) -> tuple[Array, Any]:
        return self.term.prox(center.ravel(), metric.ravel()).reshape(center.shape), memory


class NuclearNorm(Block):
    """`strength` times the sum of the singular values of a matrix x.

    Examples
    --------
    >>> blocks = [sj.blocks.LeastSquares(None, np.diag([3.0, 0.5])), sj.blocks.NuclearNorm(1.0)]
    >>> print(sj.slin(blocks, np.zeros((2, 2))).x.diagonal().round(3))
    [2. 0.]
    """

    leaves = ("strength",)
    needs_even_metric = True

    def __init__(self, strength: ArrayLike) -> None:
        require_nonnegative("strength", strength)
        self.strength = as_array(strength)

    def value(self, x: Array) -> Array:
        if x.ndim != 2:
            raise ValueError(f"NuclearNorm needs a matrix, but start has shape {x.shape}.")
        return self.strength * jnp.linalg.norm(x, "nuc")

    def prox(self, center: Array, metric: Array, memory: Any) -> tuple[Array, Any]:
        left, values, right = jnp.linalg.svd(center, full_matrices=False)
        return left @ (
            jnp.maximum(values - self.strength / metric[0, 0], 0)[:, None] * right
        ), memory


class _Linear(Block):
    """A function of b - A x, with x flattened."""

    leaves = ("A", "b")

    def __init__(self, A: ArrayLike | None, b: ArrayLike) -> None:
        self.A, self.b = None if A is None else as_array(A), as_array(b).ravel()
        if self.A is not None and (self.A.ndim != 2 or len(self.A) != len(self.b)):
            raise ValueError(
                f"A has shape {self.A.shape}, but needs a row for each of b's {len(self.b)} values."
            )
        require("b", self.b, np.isfinite, "finite")
        require("A", 0 if A is None else A, np.isfinite, "finite")

    def residuals(self, x: Array) -> Array:
        if x.size != (columns := len(self.b) if self.A is None else self.A.shape[1]):
            raise ValueError(f"start has {x.size} entries, but a block takes {columns}.")
        return self.b - self._forward(x.ravel())

    def _forward(self, x: Array) -> Array:
        return x if self.A is None else DEVICE.matmul(self.A, x)

    def _backward(self, u: Array) -> Array:
        return u if self.A is None else DEVICE.matmul(u, self.A)

    def curvature(self, x: Array) -> Any:
        self.residuals(x)
        return 1 if self.A is None else (self.A**2).sum(axis=0).reshape(x.shape)


class LeastSquares(_Linear):
    """|b - A x|^2 / 2. An A of None is the identity.

    Examples
    --------
    >>> print(sj.slin([sj.blocks.LeastSquares([[2.0]], [6.0]), sj.L2(2.0)], np.zeros(1)).x.round(3))
    [2.]
    """

    def value(self, x: Array) -> Array:
        return (self.residuals(x) ** 2).sum() / 2

    def memory(self, x: Array, metric: Array) -> Any:
        """One decomposition serves every multiple of the metric."""
        if self.A is None:
            return ()
        root = jnp.sqrt(metric.ravel())
        return root, *jnp.linalg.svd(self.A / root[None], full_matrices=False)

    def prox(self, center: Array, metric: Array, memory: Any) -> tuple[Array, Any]:
        if self.A is None:
            return center + self.residuals(center).reshape(center.shape) / (1 + metric), memory
        root, left, values, right = memory
        gains = values / (values**2 + metric.ravel()[0] / root[0] ** 2)
        move = DEVICE.matmul(gains * DEVICE.matmul(self.residuals(center), left), right) / root
        return center + move.reshape(center.shape), memory


class _Support(_Linear):
    """The largest u'(b - A x) over a convex set of u. Its proximal step goes through that dual."""

    def project(self, u: Array) -> Array:
        raise NotImplementedError

    def curvature(self, x: Array) -> Any:
        residuals = self.residuals(x)
        square = residuals @ residuals
        return super().curvature(x) * jnp.where(square > 0, self.value(x) / square, 1)

    def memory(self, x: Array, metric: Array) -> Any:
        return jnp.zeros(len(self.b), x.dtype), jnp.ones((), x.dtype)

    def prox(self, center: Array, metric: Array, memory: Any) -> tuple[Array, Any]:
        (u, lipschitz), inverse = memory, 1 / metric.ravel()

        def point(u: Array) -> Array:
            return center + (inverse * self._backward(u)).reshape(center.shape)

        dual = Quadratic(
            u,
            -self.residuals(point(u)),
            lambda v: self._forward(inverse * self._backward(v)),
            (super().curvature(center) / metric).sum() / len(u),
            lambda v, *_: (self.project(v), ()),
        )
        state = dual.minimise((), jnp.maximum(lipschitz / 1.2, 1), jnp.zeros_like(lipschitz), 50)
        u = u + state.here[0]
        return point(u), (u, state.lipschitz)

    def floor(self, z: Array, memory: Any) -> Array:
        return memory[0] @ self.residuals(z)


class SquareRoot(_Support):
    """|b - A x|, the loss of the square-root lasso.

    Examples
    --------
    >>> print(sj.slin([sj.blocks.SquareRoot([[1.0], [1.0]], [1.0, 3.0])], np.zeros(1)).x.round(3))
    [2.]
    """

    def value(self, x: Array) -> Array:
        return jnp.linalg.norm(self.residuals(x))

    def project(self, u: Array) -> Array:
        return u / jnp.maximum(jnp.linalg.norm(u), 1)


class Absolute(_Support):
    """The mean of |b - A x|, unsmoothed.

    Examples
    --------
    >>> print(sj.slin([sj.blocks.Absolute(np.ones((3, 1)), [1.0, 2, 50])], np.zeros(1)).x.round(3))
    [2.]
    """

    def value(self, x: Array) -> Array:
        return abs(self.residuals(x)).mean()

    def project(self, u: Array) -> Array:
        return jnp.clip(u, -1 / len(u), 1 / len(u))


class Hinge(_Support):
    """The mean of max(1 - label * A x, 0), unsmoothed. Labels are -1 and +1, or 0 and 1.

    Examples
    --------
    >>> hinge = sj.blocks.Hinge([[2.0], [-2.0]], [1, 0])
    >>> print(sj.slin([hinge, sj.L2(1.0)], np.zeros(1)).x.round(3))
    [0.5]
    """

    def __init__(self, A: ArrayLike | None, labels: ArrayLike) -> None:
        require("labels", labels, is_label, "-1 and +1, or 0 and 1")
        super().__init__(A, 2 * (as_array(labels) > 0) - 1)

    def value(self, x: Array) -> Array:
        return jnp.maximum(self.b * self.residuals(x), 0).mean()

    def project(self, u: Array) -> Array:
        return self.b * jnp.clip(self.b * u, 0, 1 / len(u))
