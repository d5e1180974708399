"""The kernels, each defined once by its tail integrals.

For V drawn from a symmetric density K, and z >= 0, the tail of order k is

    T_k(z) = E (V - z)_+^k / k!        for k = 0, 1, 2,

continued downwards by T_(k-1) = -T_k'. So T_0 is the survival function, T_(-1) is K itself and
T_(-2) is -K'. Every smoothed loss and activation, and each of its derivatives, is a sum of these.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev, legendre

from smoothjax._backend import Array, namespace

Tail = Callable[[int, Array], Array]


@dataclass(frozen=True, eq=False)
class BaseKernel:
    """A symmetric density, known by its tail integrals."""

    name: str
    tail: Tail = field(repr=False)
    """`tail(k, z)` is T_k(z), for any k <= 2 and z from 0 to infinity."""
    std: float = field(repr=False)
    radius: float = field(repr=False)
    """The edge of the support, or the point past which the mass is below float64's rounding."""

    @property
    def cutoff(self) -> float:
        """A point past which the tails are below 1e-8, and so move no fit."""
        return self.radius

    def tails(self, z: Array) -> Sequence[Array]:
        """T_1, T_0 and T_(-1): what a kink adds to a value, a slope and a curvature."""
        return [self.tail(order, z) for order in (1, 0, -1)]

    def __reduce__(self) -> tuple[Any, ...]:
        return get_kernel, (self.name,)


KernelLike = str | BaseKernel


def _horner(coefficients: Sequence[float], z: Array) -> Array:
    """A polynomial, constant term first. Unlike `jnp.polyval`, it fuses with its neighbours."""
    if len(coefficients) == 1:
        return namespace(z).full_like(z, coefficients[0])
    total = coefficients[-1] * z
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient  # in place, where the array is NumPy's
        total *= z
    return total + coefficients[0]


def below_density(tail: Tail) -> Tail:
    """Extend tails of orders -1 to 2 downwards, by differentiating the density."""

    def extended(order: int, z: Array) -> Array:
        if order >= -1:
            return tail(order, z)
        return -jax.jvp(lambda t: extended(order + 1, t), (z,), (jnp.ones_like(z),))[1]

    return extended


def _clamp(z: Array, limit: float) -> Array:
    xp = namespace(z)
    # JAX's `minimum` would halve the derivative at the limit; this form also keeps a NaN.
    return xp.where(z > limit, limit, z) if xp.compiles else xp.minimum(z, limit)


# Numerator and denominator of P(V > z) exp(z^2 / 2), fitted by least squares on [0, 39]. The
# relative error is 7e-16 up to z = 2.5 and 7e-14 beyond. It shares its exponential with the
# density, which `erfc` cannot.
_MILLS_RATIO = (
    (0.5, 0.7046040264117243, 0.49085266503706043, 0.2147529742530391, 0.06383409800815541,
     0.013150651412995217, 0.0018362417401810414, 0.00015992622032273782, 6.746860583365848e-06),
    (1.0, 2.2070926136263753, 2.24271045074646, 1.3813452049895873, 0.5704686895627368,
     0.1645772691636719, 0.0333646715665218, 0.004619687305337239, 0.00040087558615282054,
     1.691187150054225e-05),
)  # fmt: skip


GAUSSIAN_CUTOFF = 6.0  # every Gaussian tail is below 1e-8 from here on


@functools.cache
def _gaussian_root(order: int) -> tuple[float, list[float]]:
    """T_k(0), and a polynomial P with T_k(z) = T_k(0) ((1 - z / 6) P(z))^4 to within 2e-7."""
    z = (1 + chebyshev.chebpts2(400)) * GAUSSIAN_CUTOFF / 2
    survival = np.vectorize(math.erfc)(z / math.sqrt(2)) / 2
    tail = _gaussian_recurrence(order, z, np.exp(-z * z / 2) / math.sqrt(2 * math.pi), survival)
    root, taper = (tail / tail[0]) ** 0.25, 1 - z / GAUSSIAN_CUTOFF
    powers = (taper * root**3)[:, None] * z[:, None] ** np.arange(1, 8)
    return float(tail[0]), [1.0, *np.linalg.lstsq(powers, (root - taper) * root**3)[0].tolist()]


def _gaussian_recurrence(order: int, z: Any, density: Any, survival: Any) -> Any:
    first = density - z * survival
    return survival if order == 0 else first if order == 1 else (survival - z * first) / 2


def _is_compiled_float32(z: Array) -> bool:
    return namespace(z).compiles and z.dtype == np.float32


def _normal(z: Array) -> tuple[Array, Array, Array]:
    """z, clamped where the tails underflow, and the density and survival function there."""
    z = _clamp(z, 39.0)
    bell = namespace(z).exp(-0.5 * z * z)
    survival = bell * (_horner(_MILLS_RATIO[0], z) / _horner(_MILLS_RATIO[1], z))
    return z, bell * (1 / math.sqrt(2 * math.pi)), survival


@below_density
def _gaussian(order: int, z: Array) -> Array:
    if order >= 0 and _is_compiled_float32(z):
        # With no exponential or division, XLA recomputes this wherever it is needed instead of
        # storing it, and a loss runs near the speed of memory.
        z = _clamp(z, GAUSSIAN_CUTOFF)
        peak, coefficients = _gaussian_root(order)
        taper = (GAUSSIAN_CUTOFF - z) * (1 / GAUSSIAN_CUTOFF)
        return peak * (taper * _horner(coefficients, z)) ** 4
    z, density, survival = _normal(z)
    return density if order == -1 else _gaussian_recurrence(order, z, density, survival)


class _Gaussian(BaseKernel):
    """Its three tails share one exponential and one ratio."""

    @property
    def cutoff(self) -> float:
        return GAUSSIAN_CUTOFF

    def tails(self, z: Array) -> Sequence[Array]:
        if _is_compiled_float32(z):
            return super().tails(z)
        z, density, survival = _normal(z)
        return _gaussian_recurrence(1, z, density, survival), survival, density


# T_2 is a dilogarithm. In t = T_1 it is the sum of B_n t^(n+1) / (n+1)!, B_n Bernoulli's numbers.
_BERNOULLI = (1, 1 / 2, 1 / 6, 0, -1 / 30, 0, 1 / 42, 0, -1 / 30, 0, 5 / 66, 0, -691 / 2730)
_DILOGARITHM = (0.0, *(b / math.factorial(n + 1) for n, b in enumerate(_BERNOULLI)))


@below_density
def _logistic(order: int, z: Array) -> Array:
    xp = namespace(z)
    odds = xp.exp(-z)
    if order == -1:
        return odds / (1 + odds) ** 2
    if order == 0:
        return odds / (1 + odds)
    first = xp.log1p(odds)
    return first if order == 1 else _horner(_DILOGARITHM, first)


def _laplace(order: int, z: Array) -> Array:
    return namespace(z).exp(-z) / 2


def _polynomial(name: str, *density: float) -> BaseKernel:
    """A kernel on [-1, 1] whose density has these coefficients in the distance to the edge."""

    @functools.cache
    def coefficients(order: int) -> list[Any]:
        curve = Polynomial(density)
        return (curve.integ(order + 1) if order >= 0 else curve.deriv(-1 - order)).coef.tolist()

    def tail(order: int, z: Array) -> Array:
        xp = namespace(z)
        inside = _horner(coefficients(order), xp.maximum(1 - z, 0))
        # Where the tail jumps at the edge, take the mean of its two sides.
        return inside * (1 + xp.sign(1 - z)) / 2 if coefficients(order)[0] else inside

    return BaseKernel(name, tail, std=math.sqrt(4 * sum(coefficients(2))), radius=1.0)


_BUMP_HEIGHT = 2.252283621043585


@functools.cache
def _bump_ratio(order: int, degree: int) -> list[Any]:
    """Chebyshev coefficients, on [0, 1], of T_k / (K (1 - z^2)^(2k + 2)).

    The divisor carries the whole decay at the edge, so what is left is nearly a polynomial.
    """
    z = (chebyshev.chebpts1(200) + 1) / 2
    nodes, weights = legendre.leggauss(150)
    offsets = np.outer(1 - z, (nodes + 1) / 2)
    heights = np.exp(-1 / (1 - (z[:, None] + offsets) ** 2))
    tails = (heights * offsets**order) @ weights * (1 - z) / 2 / math.factorial(order)
    divisor = np.exp(-1 / (1 - z**2)) * (1 - z**2) ** (2 * order + 2)
    keep = divisor > 1e-30
    ratio, weight = tails[keep] / divisor[keep], np.sqrt(divisor[keep])
    return Chebyshev.fit(z[keep], ratio, degree, domain=[0, 1], w=weight).coef.tolist()


@below_density
def _bump(order: int, z: Array) -> Array:
    xp = namespace(z)
    gap = 1 - _clamp(z, 0.9995) ** 2  # the density has underflowed to 0 by then
    density = _BUMP_HEIGHT * xp.exp(-1 / gap)
    if order == -1:
        return density
    x = 2 * _clamp(z, 1.0) - 1
    first, *rest = _bump_ratio(order, 14 if z.dtype == np.float32 else 28)
    near = far = xp.zeros_like(z)
    for coefficient in reversed(rest):  # Clenshaw's recurrence
        near, far = coefficient + 2 * x * near - far, near
    return density * gap ** (2 * order + 2) * (first + x * near - far)


KERNELS = {
    kernel.name: kernel
    for kernel in (
        _Gaussian("gaussian", _gaussian, std=1.0, radius=8.5),
        BaseKernel("logistic", _logistic, std=math.pi / math.sqrt(3), radius=37.0),
        BaseKernel("laplace", _laplace, std=math.sqrt(2), radius=37.0),
        BaseKernel("bump", _bump, std=math.sqrt(0.158113636263797), radius=1.0),
        _polynomial("uniform", 1 / 2),
        _polynomial("epanechnikov", 0, 3 / 2, -3 / 4),
        _polynomial("triangular", 0, 1),
        _polynomial("biweight", 0, 0, 15 / 4, -15 / 4, 15 / 16),
    )
}


def get_kernel(kernel: KernelLike) -> BaseKernel:
    if isinstance(kernel, BaseKernel):
        return kernel
    if kernel not in KERNELS:
        raise ValueError(f"Unknown kernel {kernel!r}; choose one of {', '.join(KERNELS)}.")
    return KERNELS[kernel]
