"""The check that the `stats` extra is installed."""

from importlib.util import find_spec


def require_stats(*modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise ImportError(
            f"This part of smoothjax needs {', '.join(missing)}: pip install 'smoothjax[stats]'."
        )
