"""Progress bars for long work on the host. They need tqdm, and a terminal or a notebook."""

import time
from collections.abc import Collection, Iterator
from importlib.util import find_spec
from typing import Any, Self

PATIENCE = 1.0
"""Seconds of work before a bar appears. Quick work never pays for importing tqdm."""


class Progress:
    """A context that counts steps. With no label it shows nothing."""

    def __init__(self, label: str | None, total: int | None = None) -> None:
        self.label, self.total, self.done = label, total, 0
        self.started = time.monotonic()
        self.bar: Any = None

    def advance(self) -> None:
        self.done += 1
        if self.bar is not None:
            self.bar.update()
        elif self.label and time.monotonic() - self.started >= PATIENCE and find_spec("tqdm"):
            from tqdm.auto import tqdm

            self.bar = tqdm(
                desc=self.label, total=self.total, initial=self.done, disable=None, leave=False
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if self.bar is not None:
            self.bar.close()


def with_progress(items: Collection[Any], label: str | None) -> Iterator[Any]:
    with Progress(label if len(items) > 1 else None, len(items)) as progress:
        for item in items:
            yield item
            progress.advance()
