"""The NumPy side: Python's own control flow, and arrays whose shapes may change between steps.

NumPy has no vmap. Code that is given to `map_together` gets a *batch* instead: one more axis, last,
on everything that differs between its members. A number then has shape (k,), a vector (m, k) and a
matrix (m, m, k). Broadcasting does the rest, given `dot`, `matvec` and `outer` from here.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from statistics import NormalDist
from typing import Any

import jax
import numpy as np

from smoothjax._backend.progress import Progress, with_progress

# Below this many entries, gathering a subset costs more than computing them all.
_WORTH_GATHERING = 512
# Above this size, halving a triangle beats LAPACK's general inverse, which ignores the zeros.
_LARGE_TRIANGLE = 64


class Host:
    """NumPy's names, and these."""

    compiles = False
    """Whether code is traced, so that shapes are fixed and each operation adds to a program."""

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, getattr(np, name))
        return getattr(np, name)

    def select(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        """One of two pytrees of the same shapes, by a condition for the whole of them."""
        if not isinstance(condition, np.ndarray) or not condition.ndim:
            return if_true if condition else if_false
        return jax.tree.map(
            lambda a, b: a if a is b else np.where(condition, a, b), if_true, if_false
        )

    def when(
        self, condition: Any, compute: Callable[[], Any], otherwise: Any, cheap: bool = False
    ) -> Any:
        """Like `select`, but it pays for `compute()` only if that is needed.

        If that is `cheap`, JAX computes it anyway, which costs less than a branch.
        """
        needed = condition.any() if isinstance(condition, np.ndarray) else condition
        return self.select(condition, compute(), otherwise) if needed else otherwise

    def either(self, condition: Any, safe: Callable[[], Any], quick: Callable[[], Any]) -> Any:
        """`safe()` if the condition holds, and otherwise `quick()`."""
        return safe() if condition else quick()

    def switch(self, index: Any, branches: Sequence[Callable[[], Any]]) -> Any:
        return branches[int(index)]()

    def while_loop(
        self,
        running: Callable[[Any], Any],
        step: Callable[[Any], Any],
        state: Any,
        label: str | None = None,
    ) -> Any:
        """Apply `step` for as long as `running(state)`. A long loop with a `label` shows a bar."""
        going = running(state)
        with Progress(label) as progress:
            if isinstance(going, np.ndarray) and going.ndim:
                return _until_all_finish(running, step, state, progress)
            while going:
                state = step(state)
                going = running(state)
                progress.advance()
        return state

    def scan(
        self, step: Callable[[Any, Any], Any], carry: Any, items: Any, label: str | None
    ) -> Any:
        """As `jax.lax.scan`."""
        outputs = []
        for item in with_progress(_members(items), label):
            carry, output = step(carry, item)
            outputs.append(output)
        return carry, _joined(np.array, outputs)

    def map(self, function: Callable[[Any], Any], items: Any, limit: int, label: str | None) -> Any:
        """`function` of each item along the first axis. JAX takes `limit` of them at a time."""
        return self.scan(lambda _, item: (None, function(item)), None, items, label)[1]

    def map_together(
        self, function: Callable[[Any], Any], items: Any, limit: int, label: str
    ) -> Any:
        """Like `map`, for a function that also takes a batch, so that `limit` items share work."""
        count = len(jax.tree.leaves(items)[0])
        if min(limit, count) == 1:
            return self.map(function, items, limit, label)

        def run(members: Any) -> Any:
            results = function(jax.tree.map(lambda leaf: leaf[members].T, items))
            return jax.tree.map(lambda leaf: np.moveaxis(leaf, -1, 0), results)

        batches = np.array_split(np.arange(count), -(-count // limit))
        return _joined(np.concatenate, [run(batch) for batch in with_progress(batches, label)])

    def apply_where(self, mask: Any, function: Callable[[Any], Any], values: Any) -> Any:
        """The arrays that an elementwise `function` gives, which are negligible outside `mask`."""
        if values.size < _WORTH_GATHERING:
            return function(values)
        order: Any = "F" if values.flags.f_contiguous else "C"
        (places,) = mask.ravel(order).nonzero()
        if 2 * len(places) > values.size:
            return function(values)
        results = []
        for part in function(values.ravel(order)[places]):
            whole = np.zeros(values.size, part.dtype)
            whole[places] = part
            results.append(whole.reshape(values.shape, order=order))
        return results

    def put(self, array: Any, index: Any, values: Any) -> Any:
        """A copy with `array[index] = values`."""
        array = array.copy()
        array[index] = values
        return array

    def take_rows(self, matrix: Any, positions: Any) -> Any:
        """`matrix[positions]`. NumPy's `take` is quicker, but copies an array that has gaps."""
        if matrix.flags.c_contiguous:
            return matrix.take(positions, axis=0)
        return (
            matrix.T.take(positions, axis=1).T if matrix.flags.f_contiguous else matrix[positions]
        )

    def segment_sum(self, values: Any, ids: Any, count: int) -> Any:
        """The sum of the rows of `values` for each id from 0 to `count` - 1."""
        if values.ndim == 1:
            return np.bincount(ids, values, count).astype(values.dtype, copy=False)
        return np.stack([self.segment_sum(column, ids, count) for column in values.T], axis=1)

    def distinct(self, values: Any) -> tuple[Any, Any]:
        """The different values in order, and each entry's place among them. JAX pads the first."""
        return np.unique(values, return_inverse=True)

    def top_k(self, priorities: Any, count: int) -> Any:
        """The positions of the highest priorities, from the highest down."""
        top = np.argpartition(priorities, -count)[-count:]
        return top[np.argsort(-priorities[top], kind="stable")]

    def stop_gradient(self, tree: Any) -> Any:
        return tree

    def dot(self, a: Any, b: Any) -> Any:
        return a.dot(b) if a.ndim == 1 else np.vecdot(a.T, b.T)

    def weighted_sums(self, weights: Any, terms: Sequence[Any]) -> tuple[Any, ...]:
        """The product of `weights` with each of several arrays of values for the rows."""
        return tuple([self.dot(weights, values) for values in terms])

    def sums_up_to(self, limits: Any, values: Any, weights: Any) -> Any:
        """For each limit, the sum of the weights of the values that do not exceed it."""
        if len(values) and weights.min() == weights.max():
            counts = [np.count_nonzero(values <= limit) for limit in limits]
            return weights[0] * np.array(counts, weights.dtype)
        return np.array([weights @ (values <= limit) for limit in limits])

    def matvec(self, matrix: Any, vector: Any) -> Any:
        return matrix.dot(vector) if vector.ndim == 1 else np.einsum("ijk,jk->ik", matrix, vector)

    def outer(self, a: Any, b: Any) -> Any:
        return a[:, None] * b[None]

    def matmul(self, a: Any, b: Any) -> Any:
        """A large product, in full precision. The columns of its result are contiguous."""
        return a @ b if b.ndim == 1 else (b.T @ a.T).T

    def gram(self, X: Any, weights: Any) -> Any:
        """The sum of x x' times the weight, over the rows x."""
        if not len(X) or (lightest := weights.min()) < 0:
            return (weights[:, None] * X).T @ X
        # BLAS halves the work for a matrix times its own transpose.
        if lightest == weights.max():
            return lightest * (X.T @ X)
        X = np.sqrt(weights)[:, None] * X
        return X.T @ X

    def for_batch(self, array: Any, like: Any) -> Any:
        """A copy of `array` for each member of the batch that the number `like` is for."""
        return array[..., None].repeat(len(like), -1) if like.ndim else array

    def identity_like(self, vector: Any) -> Any:
        """The identity matrix that multiplies `vector`."""
        identity = np.eye(len(vector), dtype=vector.dtype)
        return identity if vector.ndim == 1 else identity[..., None].repeat(vector.shape[1], -1)

    def inverse_root(self, matrix: Any) -> Any:
        """The upper triangular W with W' matrix W = I; not finite unless that is possible."""
        try:
            return _inverse_triangle(np.linalg.cholesky(matrix)).mT
        except np.linalg.LinAlgError:
            if matrix.ndim == 2:
                return np.full_like(matrix, np.nan)
            return np.stack([self.inverse_root(member) for member in matrix])

    def positive_inverse(self, matrix: Any) -> Any:
        """The inverse of a symmetric matrix; not finite unless that is positive definite."""
        root = self.inverse_root(matrix.T)
        return (root @ root.mT).T

    def solve(self, matrix: Any, right: Any) -> Any:
        """The solution of a linear system; not finite if the matrix is singular."""
        try:
            return np.linalg.solve(matrix, right)
        except np.linalg.LinAlgError:
            return np.full_like(right, np.nan)

    def solve_upper(self, triangle: Any, right: Any) -> Any:
        if len(triangle) <= _LARGE_TRIANGLE:
            return self.solve(triangle, right)
        half = len(triangle) // 2
        last = self.solve_upper(triangle[half:, half:], right[half:])
        rest = right[:half] - triangle[:half, half:] @ last
        return np.concatenate([self.solve_upper(triangle[:half, :half], rest), last])

    def inverse(self, matrix: Any) -> Any:
        return self.solve(matrix, self.identity_like(matrix[0]))

    def normal_quantile(self, level: Any) -> Any:
        return np.vectorize(NormalDist().inv_cdf, [level.dtype])(level)[()]

    def student_quantile(self, degrees: Any, level: float) -> Any:
        """Of Student's t, for a level above 0.5."""
        from scipy import special  # slow to import

        return special.stdtrit(degrees, level)

    @contextlib.contextmanager
    def calling_jax(self) -> Iterator[None]:
        """A context for a caller's JAX code: it runs at once, and keeps float64."""
        with jax.enable_x64(True), jax.core.eval_context():
            yield

    def by_jax(self, function: Callable[..., Any], fixed: Any, *arrays: Any) -> Any:
        """`function(fixed, *arrays)`, for a jitted elementwise function that only JAX can run.

        The arrays are padded to a power of two, so that few shapes are ever compiled.
        """
        size = arrays[0].size
        length = max(1 << (size - 1).bit_length(), _WORTH_GATHERING)
        with self.calling_jax():
            results = function(fixed, *(np.resize(array, length) for array in arrays))
        return jax.tree.map(lambda x: np.asarray(x)[:size].reshape(arrays[0].shape), results)


def _members(items: Any) -> list[Any]:
    leaves, structure = jax.tree.flatten(items)
    return [jax.tree.unflatten(structure, member) for member in zip(*leaves, strict=True)]


def _joined(join: Callable[[Any], Any], trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: join(leaves), *trees)


def _until_all_finish(running: Any, step: Any, state: Any, progress: Progress) -> Any:
    """The loop for a batch. Each member leaves it on finishing, and so costs only its own steps."""

    def only(tree: Any, chosen: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[..., chosen], tree)

    going = running(state)
    members, finished = np.arange(len(going)), []
    while going.any():
        if not going.all():
            finished.append(only((members, state), ~going))
            members, state = only((members, state), going)
        state = step(state)
        going = running(state)
        progress.advance()
    members, state = _joined(lambda parts: np.concatenate(parts, -1), [*finished, (members, state)])
    return only(state, members.argsort())


def _inverse_triangle(lower: Any) -> Any:
    size = lower.shape[-1]
    if size <= _LARGE_TRIANGLE:
        return np.linalg.inv(lower.mT).mT  # an upper triangle needs no pivoting, and stays one
    first, second = slice(size // 2), slice(size // 2, None)
    inverse = np.zeros_like(lower)
    above = inverse[..., first, first] = _inverse_triangle(lower[..., first, first])
    below = inverse[..., second, second] = _inverse_triangle(lower[..., second, second])
    inverse[..., second, first] = -below @ lower[..., second, first] @ above
    return inverse
