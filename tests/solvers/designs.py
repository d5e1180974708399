"""Solvers' own inputs, built as a fit builds them."""

import numpy as np

from smoothjax.data.host_matrix import HostMatrix
from smoothjax.data.rows import Data
from smoothjax.design.prepare import prepare
from smoothjax.losses.objects import Squared
from smoothjax.solvers.continuation import Continuation
from smoothjax.solvers.newton import Newton
from smoothjax.solvers.objective import Limits, Objective


def prepared(X, y, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    with np.errstate(all="ignore"):
        return prepare(Data(HostMatrix(X, X.dtype), y, weights), Squared(), intercept=True)


def newton_path(ready, loss, rule=None, start=None, tol=1e-9, max_steps=500):
    """Newton's method, and the continuation that starts it on this loss."""
    newton = Newton(ready.design, Limits(tol, max_steps, ready.resolution))
    objective, params = Objective(loss.cast(np, float)), ready.guess if start is None else start
    iterate = newton.start(objective, rule, params, ready.scale, ready.status)
    return newton, Continuation(objective, rule, iterate)


def history(newton, path):
    """Every state on the way to the end."""
    states = []
    with np.errstate(all="ignore"):
        path.run(newton, until=lambda state: states.append(state) or np.False_)
        return [*states, path.run(newton)]
