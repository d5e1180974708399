"""Blocks of sparse rows: SciPy's for the host, and padded ones for JAX."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax._backend import DEVICE, Array
from smoothjax.data.blocks import Dense
from smoothjax.data.memory import require_room

# An entry of a dense product costs about this much less than a pair of sparse entries.
_DENSE_ADVANTAGE = 4
# XLA adds up to this many columns sooner one by one than in a reduction.
_FEW_ENTRIES = 16
# Each bucket adds to the program, and so must save at least this much padding.
_FEWEST_SAVED = 2**16


def is_sparse(X: Any) -> bool:
    """Whether X is one of SciPy's sparse matrices, without the time to import those."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(X)


class Compressed(Dense):
    """A SciPy CSR array. Each product costs in proportion to the stored entries."""

    leaves = ("matrix",)
    sparse = True

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix

    @property
    def array(self) -> Array:
        return self.matrix.toarray()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    def apply(self, coef: Array) -> Array:
        return self.matrix @ coef

    def transpose(self, values: Array) -> Array:
        return self.matrix.T @ values

    def gram(self, weights: Array) -> Array:
        full = self._full_rows
        if full.all():
            return super().gram(weights)
        if full.any():
            return sum(self.rows(rows).gram(weights[rows]) for rows in (full, ~full))
        return (self.matrix.T @ self._rows_times(weights)).toarray()

    def squared_norms(self, root: Array, square: Array) -> Array:
        full = self._full_rows
        if full.all() or root.shape[1] * self.matrix.nnz <= self._pair_count:
            return super().squared_norms(root, square)
        if full.any():
            norms = np.empty(len(full), root.dtype)
            for rows in (full, ~full):
                norms[rows] = self.rows(rows).squared_norms(root, square)
            return norms
        values, columns, counts = self.matrix.data, self.matrix.indices, self._counts
        rows, entries = np.arange(len(counts)).repeat(counts), np.arange(len(values))
        later = self.matrix.indptr[1:].repeat(counts) - entries - 1  # entries left in its row
        starts, square = columns.astype(np.intp) * len(square), square.ravel()
        products = values * square[starts + columns]
        # Each entry meets the one that lies `gap` places on in its own row.
        for gap in range(1, counts.max()):
            entries = entries[later[entries] >= gap]
            partners = entries + gap
            products[entries] += 2 * values[partners] * square[starts[entries] + columns[partners]]
        return np.bincount(rows, values * products, len(counts)).astype(root.dtype).clip(0)

    def apply_by(self, coefs: Array, ids: Array) -> Array:
        entries = self.matrix.tocoo()
        terms = entries.data * coefs[ids[entries.row], entries.col]
        return np.bincount(entries.row, terms, len(ids)).astype(coefs.dtype)

    def sums_by(self, values: Array, ids: Array, count: int) -> Array:
        entries = self._rows_times(values).tocoo()
        places = ids[entries.row].astype(np.intp) * self.shape[1] + entries.col
        sums = np.bincount(places, entries.data, count * self.shape[1])
        return sums.reshape(count, -1).astype(values.dtype)

    def column_squares(self, weights: Array) -> Array:
        return self.matrix.power(2).T @ weights

    def column_gaps(self, weights: Array) -> Any:
        return self.shape[0] - np.bincount(self.matrix.indices, minlength=self.shape[1])

    def rows(self, positions: Array) -> Dense:
        return Compressed(self.matrix[positions])

    def only(self, columns: Array) -> Dense:
        return Compressed(self.matrix[:, columns])

    def scaled(self, factors: Array, dtype: Any) -> Dense:
        values = self.matrix.data * factors[self.matrix.indices]
        return Compressed(with_values(self.matrix, values.astype(dtype)))

    @property
    def _counts(self) -> Array:
        return np.diff(self.matrix.indptr).astype(np.intp)

    @property
    def _pair_count(self) -> int:
        return int(self._counts @ self._counts)

    @property
    def _full_rows(self) -> Array:
        """Those whose products are found sooner as dense rows."""
        return self._counts**2 > _DENSE_ADVANTAGE * self.shape[1]

    def _rows_times(self, factors: Array) -> Any:
        return with_values(self.matrix, self.matrix.data * factors.repeat(self._counts))


def with_values(matrix: Any, values: Array) -> Any:
    """A CSR array with other values in the same places."""
    return type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)


class Padded(Dense):
    """Rows padded with zeros to one number of entries, which suits JAX's gathers and scatters."""

    leaves = ("values", "columns")
    sparse = True

    def __init__(self, values: Array, columns: Array, width: int) -> None:
        self.values, self.columns, self.width = values, columns, width

    @classmethod
    def of(cls, matrix: Any, dtype: Any) -> Dense:
        """From SciPy's CSR format. Rows of very different lengths are padded apart."""
        counts = np.diff(matrix.indptr).astype(np.intp)
        buckets = _buckets(counts, np.argsort(counts, kind="stable"))
        entries = sum(len(rows) * int(counts[rows].max()) for rows in buckets)
        require_room(entries * (np.dtype(dtype).itemsize + 5))  # with a column and a mask
        if len(buckets) == 1:
            return cls._to_longest(matrix, dtype)
        return Bucketed([cls._to_longest(matrix[rows], dtype) for rows in buckets], buckets)

    @classmethod
    def _to_longest(cls, matrix: Any, dtype: Any) -> "Padded":
        counts = np.diff(matrix.indptr)
        shape = (len(counts), max(int(counts.max()), 1))
        values, columns = np.zeros(shape, dtype), np.zeros(shape, np.int32)
        stored = np.arange(shape[1]) < counts[:, None]
        values[stored], columns[stored] = matrix.data, matrix.indices
        return cls(jnp.asarray(values), jnp.asarray(columns), matrix.shape[1])

    @property
    def array(self) -> Array:
        return jax.vmap(DEVICE.segment_sum, (0, 0, None))(self.values, self.columns, self.width)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.values), self.width

    def pick(self, array: Array) -> Array:
        """Each entry's own row of `array`."""
        return array.at[self.columns].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def apply(self, coef: Array) -> Array:
        terms = jnp.expand_dims(self.values, range(2, coef.ndim + 1)) * self.pick(coef)
        if terms.shape[1] > _FEW_ENTRIES:
            return terms.sum(axis=1)
        return sum(terms[:, k] for k in range(terms.shape[1]))

    def transpose(self, values: Array) -> Array:
        terms = values[:, None] * jnp.expand_dims(self.values, range(2, values.ndim + 1))
        return DEVICE.segment_sum(terms, self.columns, self.width)

    def gram(self, weights: Array) -> Array:
        if self._mostly_full:
            return super().gram(weights)
        products, places = self._pairs()
        flat = DEVICE.segment_sum(weights[:, None, None] * products, places, self.width**2)
        return flat.reshape(self.width, -1)

    def squared_norms(self, root: Array, square: Array) -> Array:
        if self._mostly_full or root.shape[1] <= self.values.shape[1]:
            return super().squared_norms(root, square)
        products, places = self._pairs()
        terms = products * square.ravel().at[places].get(mode="promise_in_bounds")
        return jnp.maximum(terms.sum(axis=(1, 2)), 0)

    def apply_by(self, coefs: Array, ids: Array) -> Array:
        return (self.values * coefs[ids[:, None], self.columns]).sum(axis=1)

    def sums_by(self, values: Array, ids: Array, count: int) -> Array:
        zeros = jnp.zeros((count, self.width), values.dtype)
        return zeros.at[ids[:, None], self.columns].add(values[:, None] * self.values)

    def column_squares(self, weights: Array) -> Array:
        return self.replace(values=self.values**2).transpose(weights)

    def column_gaps(self, weights: Array) -> Any:
        stored = (self.values != 0).astype(jnp.int32)
        return (weights != 0).sum() - DEVICE.segment_sum(stored, self.columns, self.width)

    def rows(self, positions: Array) -> Dense:
        return Padded(self.values[positions], self.columns[positions], self.width)

    def only(self, columns: Array) -> Dense:
        order = jnp.arange(len(columns), dtype=jnp.int32)
        places = self.pick(jnp.full(self.width, -1, jnp.int32).at[columns].set(order))
        return Padded(jnp.where(places < 0, 0, self.values), jnp.maximum(places, 0), len(columns))

    def scaled(self, factors: Array, dtype: Any) -> Dense:
        return self.replace(values=(self.values * self.pick(factors)).astype(dtype))

    @property
    def _mostly_full(self) -> bool:
        return self.values.shape[1] ** 2 > _DENSE_ADVANTAGE * self.width

    def _pairs(self) -> tuple[Array, Array]:
        """For each two entries of a row, their product and their place in a flat square matrix."""
        products = self.values[:, :, None] * self.values[:, None]
        return products, self.columns[:, :, None] * self.width + self.columns[:, None]


class Bucketed(Dense):
    """Padded blocks that share out the rows by length. `DeviceMatrix` takes them one by one."""

    leaves = ("parts", "positions", "order")
    sparse = True

    def __init__(self, parts: list[Padded], positions: list[Array]) -> None:
        """`positions` are those of each part's rows in the whole."""
        self.parts, self.positions = parts, [rows.astype(np.int32) for rows in positions]
        self.order = np.concatenate(positions).argsort().astype(np.int32)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.order), self.parts[0].width

    def joined(self, *values: Array) -> Array:
        """The parts' values for each row, in the order of the whole."""
        return jnp.concatenate(values)[self.order]

    def apply(self, coef: Array) -> Array:
        return self.joined(*(part.apply(coef) for part in self.parts))

    def rows(self, positions: Array) -> Dense:
        """These few rows, padded to the longest of all."""
        places, longest = jnp.asarray(self.order)[positions], self.parts[-1].values.shape[1]

        def gathered(*arrays: Array) -> Array:
            total: Array = 0
            first = 0
            for array in arrays:
                # A row of another part is out of range, and so reads as zeros.
                own = array.at[places - first].get(
                    mode="fill", fill_value=0, wrap_negative_indices=False
                )
                total += jnp.pad(own, ((0, 0), (0, longest - array.shape[1])))
                first += len(array)
            return total

        return jax.tree.map(gathered, *self.parts)


def _buckets(counts: Array, rows: Array) -> list[Array]:
    """Split rows that are sorted by length, for as long as that saves much padding."""
    lengths = counts[rows]
    saved = np.arange(1, len(rows) + 1) * (lengths[-1] - lengths)
    if saved.max() < max(_FEWEST_SAVED, counts.sum() / 2):
        return [rows]
    short, long = np.split(rows, [saved.argmax() + 1])
    return _buckets(counts, short) + _buckets(counts, long)
