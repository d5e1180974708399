"""How each row moves a fit: the inverse Hessian, and the slopes that it multiplies.

A loss with a kink has all its curvature at the kink, so its Hessian is a density estimate. Each row
gets a window about as wide as the standard error of its own fitted value (induced smoothing). A
quiet part of the data then has a narrow window, and a noisy part a wide one.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax._arrays import derivative
from smoothjax.losses.objects import BaseLoss, Kinked
from smoothjax.smoothing.kernels import get_kernel
from smoothjax.solvers.data import Rows
from smoothjax.solvers.design import Design
from smoothjax.solvers.matrices import product
from smoothjax.solvers.narrowing import NARROWEST_SHARE
from smoothjax.solvers.objective import Objective
from smoothjax.solvers.status import RUNNING
from smoothjax.solvers.survey import Survey


class Diagnosis(NamedTuple):
    """What decides whether standard errors can be trusted."""

    solves: Array
    """Whether the fit minimises its loss on these data."""
    support: Array
    """Rows for each coefficient; for a quantile, only those on its thinner side count."""
    side: Any
    """The share of rows that count."""
    tied: Any
    """Whether the fit passes through a heap of equal values."""


class Influence(NamedTuple):
    """A fit at one level, in the design's basis."""

    loss: BaseLoss
    params: Array
    inverse: Array
    """Of the Hessian of the mean loss."""
    slope_square: Array
    inflation: Array
    """The factor on standard errors that allows for the noise in `inverse`."""
    diagnosis: Diagnosis

    def slopes(self, design: Design, rows: Rows) -> Array:
        return derivative(self.loss)(product(rows.X, design.basis @ self.params), rows.y)

    def pull(self, design: Design) -> Array:
        """The gradient of any ridge, which the rows' mean gradient balances."""
        return 0 * self.params if design.ridge is None else design.ridge @ self.params


def noise_weights(design: Design, rows: Rows) -> Array:
    """What each row's squared slope counts for in the variance of the mean gradient."""
    return rows.weights * jnp.where(design.data.counted, 1 / design.total_weight, rows.weights)


def influence(
    found: Survey, loss: BaseLoss, coefficients: Array, coarseness: float, pooled: bool = False
) -> Influence:
    """For a fit whose rounding is `coarseness` times that of the data's type.

    If `pooled`, all rows share one curvature.
    """
    design, eps = found.design, jnp.finfo(found.scale.dtype).eps
    params = design.params(coefficients)
    lost = eps * abs(design.center) @ abs(coefficients[int(design.intercept) :])
    rounding = 2000 * coarseness * (found.resolution + lost + eps * jnp.linalg.norm(params))
    rounding += 20 * NARROWEST_SHARE * found.scale
    objective, support = Objective(design, loss), design.effective_rows / design.size
    point = objective.at(params)
    # The loss must stop falling within a rounding error downhill, which also suits a kink.
    downhill = -jnp.nan_to_num(point.gradient / jnp.linalg.norm(point.gradient))
    fall = -downhill @ objective.gradient(params + rounding * downhill)
    solves = (fall <= 0.05 * jnp.sqrt(point.slope_square / support)) & (found.status == RUNNING)
    if isinstance(loss, Kinked):
        left, right = loss.slopes if not loss.takes_labels else (-0.5, 0.5)
        side = jnp.minimum(-left, right) / (right - left)
        support *= side
        variance = point.slope_square if loss.takes_labels else -left * right
        windows = _Windows(found, loss, params, variance, support, rounding, pooled)
        inverse, tied = windows.settle()
        # Measured: this brings 95% intervals to 95% in tails, and adds 2% at n / p = 300.
        inflation = 1 + 0.3 / jnp.sqrt(support)
        return Influence(
            loss,
            params,
            inverse,
            point.slope_square,
            inflation,
            Diagnosis(solves, support, side, tied),
        )
    identity = jnp.eye(design.size, dtype=params.dtype)
    hessian = design.with_ridge(point.curvature * identity) if pooled else objective.hessian(params)
    diagnosis = Diagnosis(
        solves, support / 2, 0.5, loss.width_name is not None and loss.width <= rounding
    )
    return Influence(
        loss, params, jnp.linalg.inv(hessian), point.slope_square, jnp.ones_like(support), diagnosis
    )


class _Windows(NamedTuple):
    found: Survey
    loss: Kinked
    params: Array
    variance: Any
    support: Array
    rounding: Array
    pooled: bool

    def settle(self) -> tuple[Array, Array]:
        """The inverse Hessian that agrees with the windows it implies, and whether ties show."""
        design = self.found.design
        noise = design.gram(lambda rows: (noise_weights(design, rows), ()))[0]

        def update(state: tuple[Array, ...]) -> tuple[Array, ...]:
            old, _, _, rounds = state
            hessian, tied = self._hessian(old, noise)
            new = jnp.linalg.inv(hessian)
            change = abs(jnp.log((hessian * old.T).sum(axis=1).clip(1e-9))).max()
            return new, tied, change, rounds + 1

        inverse = (
            self.found.scale / jnp.sqrt(self.variance) * jnp.eye(design.size, dtype=noise.dtype)
        )
        start: Any = (inverse, jnp.array(False), jnp.ones_like(self.rounding), jnp.int32(0))
        inverse, tied, *_ = jax.lax.while_loop(lambda s: (s[2] > 0.1) & (s[3] < 25), update, start)
        return inverse, tied

    def _hessian(self, inverse: Array, noise: Array) -> tuple[Array, Array]:
        design, loss = self.found.design, self.loss
        # Windows widen against the standard error as rows are added, at Hall and Sheather's rate.
        spread = (
            0.6
            * jnp.maximum(self.support / 8, 1) ** (1 / 3)
            * self.variance
            * inverse
            @ noise
            @ inverse
        )
        floor = jnp.maximum(self.rounding, jnp.finfo(noise.dtype).eps ** 0.4 * self.found.scale)
        own = jnp.maximum(loss.bandwidth * loss.reach, floor)

        forms, coef = (
            [design.quadratic_form(m) for m in (spread, inverse)],
            design.basis @ self.params,
        )

        def block(rows: Rows) -> tuple[Array, Any]:
            fitted = product(rows.X, coef)
            squares, leverages = (form(rows.X) for form in forms)
            window = jnp.maximum(jnp.sqrt(abs(squares)), own)
            tied = (window <= floor) & (abs(rows.y - fitted) <= floor)
            # The fit leans towards each row. Leaving that out removes a false peak at 0.
            share = noise_weights(design, rows) / jnp.where(rows.weights > 0, rows.weights, 1)
            lean = share * leverages * derivative(loss)(fitted, rows.y)
            wide = loss.with_width(window / loss.reach)
            bends = derivative(derivative(wide))(fitted + jnp.clip(lean, -window, window), rows.y)
            return rows.weights * bends, (rows.weights @ bends, rows.weights @ tied)

        hessian, (mean, tied) = design.gram(block)
        hessian = design.with_ridge(
            mean * jnp.eye(design.size, dtype=mean.dtype) if self.pooled else hessian
        )
        # A direction whose windows hold no row gets wider ones in the next round.
        return hessian + 1e-3 * jnp.linalg.inv(inverse), tied > 0


def hall_sheather(level: Any, rows: Any) -> Any:
    """The half-width, in probability, that R's quantreg uses to estimate a density."""
    z = jax.scipy.special.ndtri(level)
    width = (
        1.959963984540054**2 * 1.5 * jax.scipy.stats.norm.pdf(z) ** 2 / (2 * z**2 + 1) / rows
    ) ** (1 / 3)
    halvings = jnp.ceil(jnp.log2(width / jnp.minimum(level, 1 - level))).clip(0)
    return width / 2**halvings


def kernel_density(design: Design, fit: Influence) -> Array:
    """The inverse Hessian by Powell's kernel, with the one bandwidth of quantreg's `ker`."""
    assert isinstance(fit.loss, Kinked)
    coef, level = design.basis @ fit.params, fit.loss.quantile_level
    residuals, used = design.map(
        lambda rows: ((rows.weights > 0) * (rows.y - product(rows.X, coef)), jnp.sign(rows.weights))
    )
    residuals = design.data.gathered(jnp.where(used > 0, residuals, jnp.nan))
    quartiles = jnp.nanquantile(residuals, jnp.array([0.25, 0.75], coef.dtype))
    spread = jnp.minimum(jnp.nanstd(residuals, ddof=1), (quartiles[1] - quartiles[0]) / 1.34)
    half, ndtri = hall_sheather(level, design.effective_rows), jax.scipy.special.ndtri
    width = spread * (ndtri(level + half) - ndtri(level - half))
    smooth = fit.loss.replace(bandwidth=width, kernel=get_kernel("gaussian"))
    return jnp.linalg.inv(Objective(design, smooth).hessian(fit.params))


def quotient_density(found: Survey, fit: Influence, lower: Array, upper: Array) -> Array:
    """The inverse Hessian from exact fits at two nearby levels, as in quantreg's `nid`."""
    assert isinstance(fit.loss, Kinked)
    design, (left, right) = found.design, fit.loss.slopes
    half = hall_sheather(fit.loss.quantile_level, design.effective_rows)
    least = math.sqrt(jnp.finfo(lower.dtype).eps) * found.scale

    def density(rise: Array, _: Array) -> Array:
        return jnp.where(rise > least, (right - left) * 2 * half / rise, 0)

    return jnp.linalg.inv(design.mean_gram(design.params(upper) - design.params(lower), density))
