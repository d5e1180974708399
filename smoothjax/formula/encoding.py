"""What a fit learnt of its formula, so that new rows become the same columns."""

from dataclasses import dataclass

import formulaic


@dataclass(frozen=True)
class Encoding:
    spec: formulaic.ModelSpec

    @property
    def intercept(self) -> bool:
        return any(term.degree == 0 for term in self.spec.terms)

    @property
    def names(self) -> list[str]:
        """Of the columns of X, which has none for the intercept."""
        return list(self.spec.column_names[self.intercept :])
