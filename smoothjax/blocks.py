"""Ready blocks for `slin`. Penalties are blocks too."""

from smoothjax.optimize.blocks import (
    Absolute,
    Block,
    Custom,
    Hinge,
    LeastSquares,
    NuclearNorm,
    SquareRoot,
)

__all__ = ["Absolute", "Block", "Custom", "Hinge", "LeastSquares", "NuclearNorm", "SquareRoot"]
