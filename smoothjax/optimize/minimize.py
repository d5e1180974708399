"""`minimize`: one compiled loop around an optax optimizer."""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import PyTree, as_array, is_traced, run_like, unsharded
from smoothjax._pytree import Node
from smoothjax.losses.residuals import require_resolved
from smoothjax.optimize.models import Layout, flax_values
from smoothjax.optimize.optax_steps import Optimizer, final_params, first_memory, update
from smoothjax.status import CONVERGED, NOT_FINITE, STALLED, ConvergenceWarning

# A run has blown up if every loss in its last tenth is this many times any in its first half.
_GROWTH = 100
_FAILURES = {
    NOT_FINITE: "minimize diverged: the loss or the parameters are not finite. Lower the learning "
    "rate, clip the gradient, or look for NaN in the data.",
    STALLED: "minimize diverged: the loss keeps growing. Lower the learning rate.",
}


class Minimum(Node):
    """What `minimize` returns. It unpacks as `params, losses`."""

    leaves = ("params", "losses", "status")

    params: PyTree
    """The trained model."""
    losses: Any
    """The loss before each step, on that step's batch."""
    status: Any
    """0; or, if it diverged, `Status.NOT_FINITE`, or `Status.STALLED` while still finite."""

    def __iter__(self) -> Iterator[Any]:
        return iter((self.params, self.losses))

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]


class _Plan(NamedTuple):
    """All that is static about a run."""

    loss_fn: Callable[..., Array]
    layout: Layout
    optimizer: Optimizer
    steps: int
    batch_size: int | None
    schedules: tuple[tuple[str, Callable[[Array], Any]], ...]


class _Carry(NamedTuple):
    """All that passes from one step to the next."""

    parameters: PyTree
    state: list[Any]
    memory: Any


def minimize(
    loss_fn: Callable[..., Array],
    params: PyTree,
    optimizer: Optimizer,
    *,
    args: tuple[PyTree, ...] = (),
    steps: int = 1000,
    batch_size: int | None = None,
    key: Array | None = None,
    schedules: Mapping[str, Callable[[Array], Any]] | None = None,
) -> Minimum:
    """Train any pytree with an optax optimizer, in one compiled loop.

    Parameters
    ----------
    loss_fn
        `loss_fn(params, *args)` gives a scalar.
    params
        The starting point: a pytree, an Equinox module or a Flax NNX module. Arrays of floats are
        trained, and so are Python numbers in dicts, lists and tuples. Arrays of integers and a
        module's settings are not. In NNX only a `Param` is, and other variables keep the updates
        that `loss_fn` makes to them, such as running means.
    optimizer
        Such as `optax.sgd(0.1)`, `optax.adam(1e-3)`, or `optax.lbfgs()` with its line search.
        A call with the same `loss_fn` and `optimizer` objects as an earlier one does not compile.
    args
        The data. Arrays that `loss_fn` closes over instead would be compiled into the program.
    steps
        The number of updates.
    batch_size
        If given, each step sees this many rows of every array in `args`, drawn with replacement.
        Scalars in `args` pass through whole.
    key
        Seeds the batches; `jax.random.key(0)` by default.
    schedules
        Functions of the step count, such as optax's, whose values `loss_fn` gets as keywords. So
        `{"bandwidth": optax.exponential_decay(1.0, 1000, 0.01)}` anneals a bandwidth.

    Returns
    -------
    The final `params`, `losses` of shape (steps,), and a `status`. With no JAX array among `params`
    and `args` they are NumPy arrays, and float64 stays float64. A run that diverges has a status
    other than 0, and outside jit it warns.

    Examples
    --------
    >>> def loss(center, y):
    ...     return sj.absolute_loss(jnp.full(y.shape, center), y, bandwidth=0.1).mean()
    >>> result = sj.minimize(loss, 0.0, optax.lbfgs(), args=(np.array([1.0, 2, 90]),), steps=30)
    >>> print(result.params.round(3))
    2.0
    """
    if not isinstance(args, tuple | list):
        raise ValueError("args must be a tuple; for one array, write args=(array,).")
    if steps < 0:
        raise ValueError(f"steps must not be negative, but got {steps}.")
    layout, args = Layout.of(params), jax.tree.map(as_array, tuple(args))
    if batch_size is not None:
        _require_rows(args, batch_size)
    plan = _Plan(loss_fn, layout, optimizer, steps, batch_size, tuple((schedules or {}).items()))
    start = (layout.parameters(params), [as_array(leaf) for leaf in layout.state(params)])

    def train() -> tuple[PyTree, Array, Array]:
        require_resolved("An array in args", args)
        return _train(plan, *start, args, key)

    (parameters, state), losses, status = (
        train() if is_traced(key) else run_like((start, args), train)
    )
    if not is_traced(status) and int(status) != CONVERGED:
        warnings.warn(_FAILURES[int(status)], ConvergenceWarning, stacklevel=2)
    return Minimum().replace(params=layout.join(parameters, state), losses=losses, status=status)


def _require_rows(args: tuple[PyTree, ...], batch_size: int) -> None:
    lengths = {len(leaf) for leaf in jax.tree.leaves(args) if np.ndim(leaf)}
    if len(lengths) != 1 or not 0 < batch_size <= min(lengths):
        raise ValueError(
            f"batch_size={batch_size} needs arrays in args with one number of rows, at least "
            f"that many, but their lengths are {sorted(lengths)}."
        )


@functools.partial(jax.jit, static_argnums=0)
def _train(
    plan: _Plan, start: PyTree, state: list[Any], args: tuple[PyTree, ...], key: Array | None
) -> tuple[PyTree, Array, Array]:
    """The final parameters and state, the losses, and the status."""
    key = jax.random.key(0) if key is None else key
    start = jax.tree.map(lambda leaf: leaf.astype(jnp.result_type(float, leaf)), start)
    args = args if plan.batch_size is None else unsharded(args)

    def objective_at(index: Array, state: list[Any]) -> Callable[[PyTree], tuple[Array, Any]]:
        batch = _batch(args, plan.batch_size, jax.random.fold_in(key, index))
        scheduled = {name: schedule(index) for name, schedule in plan.schedules}
        return functools.partial(_loss_and_state, plan, state, batch, scheduled)

    def step(carry: _Carry, index: Array) -> tuple[_Carry, Array]:
        objective = objective_at(index, carry.state)
        (loss, state), gradient = jax.value_and_grad(objective, has_aux=True)(carry.parameters)
        parameters, memory = update(
            plan.optimizer,
            lambda x: objective(x)[0],
            carry.parameters,
            carry.memory,
            (loss, gradient),
        )
        return _Carry(parameters, state, memory), loss

    memory = first_memory(plan.optimizer, lambda x: objective_at(jnp.int32(0), state)(x)[0], start)
    indices = jnp.arange(plan.steps, dtype=jnp.int32)
    last, losses = jax.lax.scan(step, _Carry(start, state, memory), indices)
    parameters = final_params(last.memory, last.parameters)
    return (parameters, last.state), losses, _status(start, parameters, losses)


def _batch(args: tuple[PyTree, ...], size: int | None, key: Array) -> tuple[PyTree, ...]:
    if size is None:
        return args
    rows = next(len(leaf) for leaf in jax.tree.leaves(args) if leaf.ndim)
    chosen = jax.random.randint(key, (size,), 0, rows)
    return jax.tree.map(lambda leaf: leaf[chosen] if leaf.ndim else leaf, args)


def _loss_and_state(
    plan: _Plan, state: list[Any], batch: PyTree, scheduled: dict[str, Any], parameters: PyTree
) -> tuple[Array, list[Any]]:
    """The loss, and the model's state as `loss_fn` leaves it."""
    # A copy, because Flax lets a variable change only under the transformation that made it.
    model, batch = plan.layout.join(parameters, state), jax.tree.map(lambda leaf: leaf, batch)
    given = flax_values(batch)
    loss = plan.loss_fn(model, *batch, **scheduled)
    if any(new is not old for new, old in zip(flax_values(batch), given, strict=False)):
        raise ValueError("loss_fn updates state in args, which would be lost; pass it in params.")
    pairs = zip(plan.layout.state(model), state, strict=True)
    return loss, [jnp.asarray(new, old.dtype) for new, old in pairs]


def _status(start: PyTree, end: PyTree, losses: Array) -> Array:
    if not len(losses):
        return jnp.int32(CONVERGED)
    finite, tenth = jnp.isfinite(losses), -(-len(losses) // 10)
    pairs = zip(jax.tree.leaves(start), jax.tree.leaves(end), strict=True)
    spoilt = jnp.array([(jnp.isfinite(a) & ~jnp.isfinite(b)).any() for a, b in pairs]).any()
    sizes = jnp.where(finite, abs(losses), jnp.inf)
    grown = sizes[-tenth:].min() > _GROWTH * sizes[: len(losses) // 2 + 1].max()
    failures = [spoilt | ~finite[-tenth:].any(), grown & (losses[-1] > 0)]
    return jnp.select(failures, [NOT_FINITE, STALLED], CONVERGED).astype(jnp.int32)
