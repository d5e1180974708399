"""The whole of X, which solvers reach only by adding up a function over its blocks of rows."""

from collections.abc import Callable
from typing import Any

from smoothjax._backend import Array
from smoothjax._backend.device import NARROW
from smoothjax._pytree import Node
from smoothjax.data.blocks import Dense

BlockFunction = Callable[..., tuple[tuple[Array, ...], tuple[Array, ...]]]
"""Maps a block, its weights and its part of other arrays to (sums, values for each row)."""
Transform = Callable[[Dense], Dense]


class Matrix(Node):
    """Where a row's weight is 0, its block holds nothing but the intercept's 1."""

    sparse: bool
    in_memory = True

    @property
    def shape(self) -> tuple[int, int]:
        """Of the rows on this device, with the intercept's column once they are centred."""
        raise NotImplementedError

    def sweep(self, function: BlockFunction, weights: Array, *values: Array) -> Any:
        """The sums from all blocks added up, and their values for each row joined."""
        raise NotImplementedError

    def gram(self, weights: Array, transform: Transform, mostly_zero: bool) -> Array:
        """X' diag(weights) X, for the blocks as `transform` makes them.

        `mostly_zero` is a hint that few rows may count.
        """
        return self.sweep(lambda X, w: ((transform(X).gram(w),), ()), weights)[0][0]

    def sums_beside(self, function: Callable[..., Any], weights: Array, *values: Array) -> Any:
        """The sums from a function of a block's weights and values alone. X is not read."""
        return self.sweep(lambda _, *rest: (function(*rest), ()), weights, *values)[0]

    def screen(self, function: Callable[..., Any], weights: Array, *values: Array) -> Any:
        """For a function that gives (sums, mask): the sums, and the rows in the masks.

        Those come as a matrix and their positions. The result is None if they are too many to be
        worth a copy, or if shapes cannot change.
        """
        return None

    def rows(self, positions: Array, weights: Array) -> Dense:
        """The rows at these positions, whose weights these are."""
        raise NotImplementedError

    @property
    def needs_centring(self) -> bool:
        """False if that would cost a pass and a copy, and save few digits of the products."""
        return True

    def centred(self, center: Array, intercept: bool) -> "Matrix":
        """With `center` taken from the columns, and a first column of ones for any intercept."""
        raise NotImplementedError

    def stored(self, weights: Array) -> "Matrix":
        """The same rows, which the passes to come need not centre again."""
        return self


class OneBlock(Matrix):
    """Rows that are ready for use, and few enough to be taken at once."""

    leaves = ("block",)
    TINY_ROWS = 2048

    def __init__(self, block: Dense) -> None:
        self.block = block

    @classmethod
    def is_tiny(cls, rows: int, columns: int) -> bool:
        return rows <= cls.TINY_ROWS and columns <= NARROW

    @property
    def sparse(self) -> bool:  # type: ignore[override]
        return self.block.sparse

    @property
    def shape(self) -> Any:
        return self.block.shape

    def sweep(self, function: BlockFunction, weights: Array, *values: Array) -> Any:
        return function(self.block, weights, *values)

    def rows(self, positions: Array, weights: Array) -> Dense:
        return self.block.rows(positions)
