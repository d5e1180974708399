"""`fit`: check what the caller passed, run the estimate, and report how it went."""

from typing import Any

import jax
import numpy as np

from smoothjax._arrays import ArrayLike, is_traced, require
from smoothjax.data.containers import numeric
from smoothjax.data.inputs import Inputs
from smoothjax.data.placement import on_host
from smoothjax.losses.base import BaseLoss
from smoothjax.penalties.objects import Penalty
from smoothjax.regression.estimate import estimate
from smoothjax.regression.penalised import estimate_penalised
from smoothjax.regression.result import Fit
from smoothjax.regression.solve import Options
from smoothjax.status import RankError, Status, warn_unless_converged

MAX_COEFFICIENTS = 10_000
DEFAULTS = Options()


def fit(
    X: ArrayLike,
    y: ArrayLike,
    loss: BaseLoss,
    *,
    penalty: Penalty | None = None,
    weights: ArrayLike | None = None,
    weight_type: str = "sampling",
    intercept: bool = True,
    solver: Any = None,
    start: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
) -> Fit:
    """Fit a linear model: minimise the weighted mean of loss(intercept + X coef, y),
    plus any penalty on coef.

    It is a pure function, and works under `jax.jit`, `jax.vmap` and `jax.grad`. There, bad values
    give NaN coefficients and a `status` that says why. In a direct call they raise `ValueError`,
    and a fit that does not converge warns.

    Parameters
    ----------
    X
        Shape (n, p), with no column for the intercept. A vector is one column. It may be a
        SciPy sparse matrix, a NumPy memmap, `Chunks`, or a JAX array with sharded rows.
    y
        Shape (n,).
    loss
        Such as `Quantile(0.9)`, `Absolute()` or `Huber()`.
    penalty
        Such as `L1(0.1)`, or a sum of penalties. The intercept is never penalised.
    weights
        Sampling weights, of shape (n,). Their scale does not matter, and a row of weight 0 is as
        if deleted, even if it holds NaN.
    weight_type
        "frequency" makes the weights count repeated rows instead.
    intercept
        Whether to fit one.
    solver
        None for a safeguarded Newton method. Without a penalty, any optax optimizer; with one,
        "slin".
    start
        Params to start from, laid out like `Fit.params`. An automatic bandwidth or threshold is
        found from least squares whatever this is, so that the answer does not depend on it.
    tol
        Stop within about this many standard errors of the minimiser. The default is between 1e-6
        and 5e-3, or the least that rounding allows; if yours is less than that, the fit stalls.
        For an exact fit it is the relative duality gap, 1e-11 by default.
        With a penalty it bounds the error in the optimality conditions, relative to the root mean
        square slope of the loss: 1e-5 by default.
    max_steps
        At most this many solver steps: 500 by default, and 10,000 for an optax optimizer. By
        default, a quantile fit with an automatic bandwidth turns to the exact fit after 150.

    Returns
    -------
    A `Fit`. NumPy or data frame input is computed by NumPy, with nothing compiled, in float64
    unless X is float32. JAX arrays keep their type and device.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(size=100_000)
    >>> y = 1 + 2 * x + rng.uniform(size=100_000)
    >>> print(sj.fit(x, y, sj.Quantile(0.9)).params.round(1))
    [1.9 2. ]
    """
    inputs = Inputs.of(X, y, weights, weight_type)
    return fit_inputs(inputs, loss, intercept, penalty, solver, Options(start, tol, max_steps))


def fit_inputs(
    inputs: Inputs,
    loss: BaseLoss,
    intercept: bool,
    penalty: Penalty | None = None,
    solver: Any = None,
    options: Options = DEFAULTS,
) -> Fit:
    if penalty is not None:
        fits, _ = penalised_fits(inputs, loss, intercept, penalty, np.ones(1), solver, options)
        return jax.tree.map(lambda leaf: leaf[0], fits)
    if solver is not None and not hasattr(solver, "update"):
        raise ValueError(f"With no penalty, solver is None or an optax optimizer, not {solver!r}.")
    options, size = _options(inputs, loss, intercept, *options), inputs.X.shape[1] + bool(intercept)
    if size > len(inputs.y):
        raise RankError(f"X has shape {inputs.X.shape}. {Status.TOO_FEW_ROWS.message}")
    if size > MAX_COEFFICIENTS:
        raise ValueError(
            f"X has {size} coefficients; without a penalty the limit is {MAX_COEFFICIENTS}."
        )
    # An optax optimizer is JAX's own, and quick only in a compiled loop.
    run = inputs.run if solver is None or inputs.streamed else inputs.run_compiled
    result, redundant = run(estimate, loss, options, intercept=bool(intercept), solver=solver)
    return _reported(result, inputs, loss, redundant)


def penalised_fits(
    inputs: Inputs,
    loss: BaseLoss,
    intercept: bool,
    penalty: Penalty,
    strengths: Any,
    solver: Any,
    options: Options,
) -> tuple[Fit, Any]:
    """The fits and their strengths, which are given or else a count for an automatic grid."""
    if not isinstance(penalty, Penalty):
        raise TypeError(f"penalty must be one such as sj.L1(0.1), but got {penalty!r}.")
    if solver not in (None, "slin"):
        raise ValueError(f"With a penalty, solver is None or 'slin', not {solver!r}.")
    if inputs.X.shape[1] == 0:
        raise ValueError("X has no columns to penalise; leave the penalty out.")
    options = _options(inputs, loss, intercept, *options)
    gridded = isinstance(strengths, int)
    result, strengths = inputs.run(
        estimate_penalised,
        loss,
        penalty,
        None if gridded else strengths,
        options,
        intercept=bool(intercept),
        use_slin=solver == "slin",
        grid_size=strengths if gridded else 0,
    )
    return _reported(result, inputs, loss, None), strengths


def _options(
    inputs: Inputs, loss: BaseLoss, intercept: bool, start: Any, tol: Any, max_steps: Any
) -> Options:
    if not isinstance(loss, BaseLoss):
        raise TypeError(f"loss must be a loss object, such as sj.Quantile(0.5), but got {loss!r}.")
    size = inputs.X.shape[1] + bool(intercept)
    if size == 0:
        raise ValueError("There is nothing to fit: X has no columns, and intercept is False.")
    if start is not None:
        start = numeric("start", start)
        require("start", start, np.isfinite, "finite")
        if start.shape not in ((size,), (*loss.shape, size)):
            raise ValueError(
                f"start has shape {start.shape} but needs ({size},): any intercept, then coef."
            )
    if tol is not None:
        require("tol", tol, lambda value: value >= 0, "0 or more")
    if max_steps is not None:
        require("max_steps", max_steps, lambda value: value >= 1, "1 or more")
    return Options(start, tol, max_steps)


def _reported(result: Fit, inputs: Inputs, loss: BaseLoss, redundant: Any) -> Fit:
    many_levels = np.ndim(getattr(loss, "quantile", 0)) == 1
    status = (
        Status.CONVERGED if is_traced(result) else Status(int(np.max(np.asarray(result.status))))
    )
    if status < Status.BAD_PARAMETER:
        warn_unless_converged(status, stacklevel=5)
        return result.replace(columns=inputs.columns, many_levels=many_levels)
    error = RankError if status in (Status.COLLINEAR, Status.TOO_FEW_ROWS) else ValueError
    raise error(f"{status.message} {_culprit(status, inputs, redundant)}".strip())


def _culprit(status: Status, inputs: Inputs, redundant: Any) -> str:
    """Where in the data the trouble is."""
    width = inputs.X.shape[1]
    names = inputs.columns or range(width)
    if status == Status.COLLINEAR:
        listed = ", ".join(repr(names[j]) for j in np.flatnonzero(np.asarray(redundant)[-width:]))
        return f"These columns add nothing to the ones before them and any intercept: {listed}."
    if status == Status.NOT_FINITE:
        y, used = on_host(inputs.y), inputs.weights is None or on_host(inputs.weights) != 0
        for row in np.flatnonzero(used & ~np.isfinite(y))[:1]:
            return f"y is {y[row]} in row {row}."
        if isinstance(X := inputs.X, np.ndarray):
            for row in np.flatnonzero(used & ~np.isfinite(X).all(axis=1))[:1]:
                column = np.argmin(np.isfinite(X[row]))
                return f"X is {X[row, column]} in row {row}, column {names[column]!r}."
    return ""
