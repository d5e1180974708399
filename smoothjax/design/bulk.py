"""Where most of y lies, found without a sort.

Everything after this sees y through bounded slopes, so the size of an outlier has no effect.
"""

from typing import NamedTuple

from smoothjax._backend import Array
from smoothjax.data.rows import Data

OUTLYING = 10
"""Mean absolute deviations from the middle; 8 standard deviations of a normal."""
# Outliers in up to 40% of the rows lie beyond this many deviations, and the others within it.
_CORE = 1.2
# A deviation of fewer roundings of the middle than this is none.
_HEAP = 64
# Each round removes at least one order of outliers, and float64 has room for few more than this.
_MAX_ROUNDS = 30


class Bulk(NamedTuple):
    middle: Array
    """The mean of y without its gross outliers."""
    spread: Array
    """Their mean absolute deviation. If they are all one value, that of the last few left out."""
    moving: Array
    rounds: Array


def bulk_of(data: Data) -> Bulk:
    """For data whose weights sum to 1, and whose y is 0 where they are 0."""
    xp, y = data.xp, data.y
    eps = float(xp.finfo(y.dtype).eps)

    def trim(old: Bulk) -> Bulk:
        def sums(weights: Array, y: Array) -> tuple[Array, ...]:
            away = abs(y - old.middle)
            kept, core = (~(away > k * old.spread) * weights for k in (OUTLYING, _CORE))
            return kept.sum(), kept @ y, kept @ away, core.sum(), core @ y, core @ abs(y)

        total, moment, distance, core_total, core_moment, core_size = data.total(
            data.X.sums_beside(sums, data.weights, y)
        )
        middle, spread = moment / total, distance / total
        # Outliers that are too many to trim, and so large that the core would be lost to rounding.
        swamped = (core_size > 0) & (core_size < eps**0.5 * spread * core_total)
        of_core = (core_moment / core_total, core_size / core_total)
        middle, spread = xp.select(swamped, of_core, (middle, spread))
        heap = spread <= _HEAP * eps * abs(middle)
        moving = ~heap & ((spread < old.spread / 2) | (abs(middle - old.middle) > spread / 2))
        last = xp.select(middle == 0, old.spread, xp.minimum(old.spread, abs(middle)))
        spread = xp.select(heap, xp.select(old.rounds == 0, spread, last), spread)
        return Bulk(middle, spread, moving, old.rounds + 1)

    (mean,) = data.weighted_sums(y)
    start = Bulk(mean, y.dtype.type("inf"), xp.bool_(True), xp.int32(0))
    return xp.while_loop(lambda bulk: bulk.moving & (bulk.rounds < _MAX_ROUNDS), trim, start)
