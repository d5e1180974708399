"""The quadratic function that a regression's objective approaches as rows are added."""

from typing import Any, NamedTuple

from smoothjax._arrays import ArrayLike, as_array
from smoothjax.bandwidth.suggest import suggest_bandwidth
from smoothjax.data.inputs import Inputs
from smoothjax.data.rows import Data
from smoothjax.losses.base import BaseLoss


class QuadraticApproximation(NamedTuple):
    """Q_n(beta) = -S'beta + (a / 2) beta' G beta. Call it to evaluate it."""

    score: Any
    """S, the sum of psi(e) x over the rows, over sqrt(n)."""
    gram: Any
    """G, the mean of x x'."""
    curvature: Any
    """a, the estimate of E rho''(e)."""
    minimizer: Any
    """G^-1 S / a."""
    covariance: Any
    """Of the minimiser's normal limit: E psi(e)^2 / a^2 times G^-1."""

    def __call__(self, beta: ArrayLike) -> Any:
        beta = as_array(beta)
        return self.curvature / 2 * ((beta @ self.gram) * beta).sum(axis=-1) - beta @ self.score


def quadratic_approximation(
    X: ArrayLike,
    residuals: ArrayLike,
    loss: BaseLoss,
    *,
    intercept: bool = True,
    curvature: ArrayLike | None = None,
) -> QuadraticApproximation:
    """The quadratic approximation Q_n to L_n(beta) = sum rho(e - x'beta / sqrt(n)) - rho(e).

    Here y = x'theta0 + e, and beta = sqrt(n) (theta - theta0). It holds when the noise e is
    independent of x and its slope psi(e) has mean 0, so it is no general covariance.

    Parameters
    ----------
    X
        Shape (n, p), with no column for the intercept.
    residuals
        The noise e, or the residuals of a fit.
    loss
        Any loss of the residual. If its bandwidth is 0 or None, psi is the exact subgradient, and
        a comes from a kernel estimate of the density at 0.
    intercept
        Whether beta starts with an intercept.
    curvature
        The value of a, if it is known.

    Examples
    --------
    >>> q = sj.quadratic_approximation(np.empty((4, 0)), [1.0, 2, 3, 6], sj.Squared())
    >>> print(q.minimizer, q(q.minimizer))  # sqrt(n) times the mean
    [6.] -18.0
    """
    if loss.takes_labels or loss.shape or (loss.width is None and not loss.piecewise_linear):
        raise ValueError("Pass one loss of the residual with its threshold set, such as fit.loss.")
    inputs = Inputs.of(X, residuals, None)
    return inputs.run(_approximate, loss, curvature, intercept=bool(intercept))


def _approximate(
    data: Data, loss: BaseLoss, curvature: Any, *, intercept: bool
) -> QuadraticApproximation:
    xp, rows, dtype, sharp, smooth = data.xp, data.length, data.y.dtype, loss, loss
    if loss.exact or loss.width is None:
        with xp.calling_jax():
            width = suggest_bandwidth(
                data.gathered(data.y), quantile=loss.quantile_level, kernel=loss.kernel
            )
        # A density wants a wider window than a fit does.
        sharp, smooth = loss.with_width(0), loss.with_width(2 * xp.asarray(width))
    zeros, weights = xp.zeros_like(data.y), data.weights / rows
    psi = -sharp.cast(xp, dtype).derivatives(zeros, data.y).slope
    bends = smooth.cast(xp, dtype).derivatives(zeros, data.y).curvature
    X = data.X.centred(xp.zeros(data.X.shape[1], dtype), intercept)
    data = data._replace(X=X, weights=weights)
    score = rows**0.5 * data.sum(lambda X, w, psi: X.transpose(w * psi), psi)
    gram = data.sum(lambda X, w: X.gram(w))
    estimate, variance = data.weighted_sums(bends, psi**2)
    a, inverse = estimate if curvature is None else curvature, xp.inverse(gram)
    return QuadraticApproximation(score, gram, a, inverse @ score / a, variance / a**2 * inverse)
