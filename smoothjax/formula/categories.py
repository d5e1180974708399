"""Which values are labels, and the signs that a column was not meant as a category."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues, transforms
from formulaic.parser.types import Factor

# A number as people write it: 1530, -1,530.0, 25,5, $12, (3.5), 7 %, 1e-3.
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}($€£¥ ]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[)%$€£¥ ]*")
_PLACEHOLDER = re.compile(r"\W*|#?n/?a|nan|null|none", re.IGNORECASE)
# Up to this many whole numbers held as text are taken for codes, such as grades or years.
_MOST_CODES = 20
_TIMES = ("date", "datetime", "datetime64", "period", "time", "timedelta", "timedelta64")
_SHOWN = 5  # values in a message


def C(data: Any, contrasts: Any = None, *, levels: Any = None, **options: Any) -> Any:
    """formulaic's, except that a value outside `levels` is an error and not a row of zeros."""
    values = transforms.C(data, contrasts, levels=levels, **options)
    encode = values.__formulaic_metadata__.encoder

    def encoder(labels: Any, **context: Any) -> Any:
        return encode(labels if levels is None else recoded("C", labels, levels), **context)

    return FactorValues(values, encoder=encoder)


def is_declared(values: Any) -> bool:
    """Whether a transform such as `C` has called these values categorical."""
    metadata = getattr(values, "__formulaic_metadata__", None)
    return metadata is not None and metadata.kind is Factor.Kind.CATEGORICAL


def are_labels(values: Any) -> bool:
    return is_declared(values) or getattr(getattr(values, "dtype", None), "kind", "f") in "OSUT"


def as_categories(name: str, labels: pd.Series) -> pd.Series:
    """With a level for each value that occurs. None may be missing."""
    labels = labels.astype("category")
    if not np.bincount(labels.cat.codes, minlength=len(labels.cat.categories)).all():
        labels = labels.cat.remove_unused_categories()
    require_exact(name, labels.cat.categories)
    return labels


def recoded(name: str, labels: pd.Series, levels: Iterable[Any]) -> pd.Series:
    """With the given levels. Labels match as Python's values do, so 1 is 1.0 and True."""
    codes, found = pd.factorize(getattr(labels, "__wrapped__", labels))
    positions = {level: position for position, level in enumerate(levels)}
    if unknown := [label for label in found if label not in positions]:
        raise ValueError(
            f"{name} has values outside the levels of the fit: {_listed(unknown)}. The levels are "
            f"{_listed(list(positions))}."
        )
    codes = np.array([*(positions[label] for label in found), -1])[codes]  # -1 is missing
    return pd.Series(pd.Categorical.from_codes(codes, list(positions)))


def require_exact(name: str, levels: pd.Index) -> None:
    """Long ids become floats beside a missing value, and then neighbours merge."""
    if levels.dtype.kind == "f":
        long = np.sort(levels[np.isfinite(levels) & (abs(levels) >= 2**53)])
        if (np.diff(long) <= abs(np.spacing(long[1:]))).any():
            raise ValueError(
                f"{name} holds labels such as {long[0]:.0f} as floats, which have lost their last "
                "digits. Read them as text, or as integers with dtype='Int64'."
            )


def refuse_misreadings(name: str, column: pd.Series) -> None:
    """Raise if a column holds times, or numbers as text, which would pass for labels."""
    distinct = column.dropna().unique().tolist()
    if pd.api.types.infer_dtype(distinct) in _TIMES:
        raise ValueError(
            f"{name} holds dates or times, which have no one unit. Convert them to numbers, as "
            "with (pd.to_datetime(t) - pd.Timestamp('2020-01-01')) / pd.Timedelta(days=1), or "
            f"write C({name}) for categories."
        )
    if culprits := _numbers_as_text([str(value).strip() for value in distinct]):
        raise ValueError(
            f"{name} holds numbers as text, such as {_listed(culprits[:3])}. Convert it, with "
            "pd.to_numeric or with the na_values, thousands and decimal options of read_csv; or "
            f"write C({name}) for categories."
        )


def lookalikes(name: str, levels: Iterable[Any]) -> str | None:
    """A warning about any levels that differ only in case or spaces."""
    spellings = defaultdict(list)
    for level in levels:
        if isinstance(level, str):
            spellings["".join(level.casefold().split())].append(level)
    alike = [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]
    if not alike:
        return None
    return (
        f"{name} has levels that differ only in case or spaces: {'; '.join(alike[:_SHOWN])}. If "
        "they are the same, merge them with .str.strip().str.lower()."
    )


def _numbers_as_text(texts: list[str]) -> list[str]:
    """If distinct texts are mostly numbers and not codes, those that kept them from being read."""
    numbers = list(filter(_NUMBER.fullmatch, texts))
    if 2 * len(numbers) <= len(texts):
        return []
    words = list(itertools.filterfalse(_NUMBER.fullmatch, texts))
    if all(text.lstrip("-").isdigit() for text in numbers):
        padded = any(text[0] == "0" and text != "0" for text in numbers)  # as postcodes are
        few = len(numbers) <= _MOST_CODES and not any(map(_PLACEHOLDER.fullmatch, words))
        if padded or few:
            return []
    return words or list(itertools.filterfalse(_is_float, numbers)) or numbers


def _is_float(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _listed(values: Sequence[Any]) -> str:
    shown = [repr(value) if isinstance(value, str) else str(value) for value in values[:_SHOWN]]
    return ", ".join(shown + ["..."] * (len(values) > _SHOWN))
