"""From a hypothesis in words to a matrix of linear restrictions."""

import re
from typing import Any

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints


def restrictions(hypothesis: Any, terms: list[str], intercept: bool) -> tuple[Any, Any]:
    """A matrix with a column for each term, and the values that its product with params takes."""
    if hypothesis is None:
        matrix = np.eye(len(terms))[int(intercept) :]
        return matrix, np.zeros(len(matrix))
    try:
        found = LinearConstraints.from_spec(_quoted(hypothesis, terms), terms)
    except (KeyError, FormulaicError) as error:
        raise ValueError(f"Cannot read {hypothesis!r}; the terms are {terms}.") from error
    matrix, values = found.constraint_matrix, found.constraint_values
    if not np.allclose(matrix @ np.linalg.lstsq(matrix, values)[0], values):
        raise ValueError(f"The restrictions in {hypothesis!r} contradict each other.")
    return matrix, values


def _quoted(hypothesis: Any, terms: list[str]) -> Any:
    """With backticks round each term, so that the colon of x:z is no operator."""
    if isinstance(hypothesis, list):
        return [_quoted(part, terms) for part in hypothesis]
    if not isinstance(hypothesis, str):
        return hypothesis
    names = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    pattern = rf"`.*?`|(?<![\w.])({names})(?![\w.])"
    return re.sub(pattern, lambda match: f"`{match[1]}`" if match[1] else match[0], hypothesis)
