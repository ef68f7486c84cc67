"""Run a model and write a dump of it, with its graph. Each framework is imported only when it is used."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around imports from an optional extra, to say how to get it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"Running this model needs {error.name}. Install it with: pip install 'msacc-nb[{extra}]'", name=error.name
        ) from error
