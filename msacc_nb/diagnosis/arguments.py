"""Settings that differ between the two runs: an op's attributes and its scalar arguments."""

from functools import lru_cache
from math import isclose
from typing import Any

import orjson

from msacc_nb.diagnosis.signals import Signals
from msacc_nb.tables import Cause, Clue
from msacc_nb.tables.op_catalog import attribute_defaults

_MOST_NAMED = 3


def differing_argument(signals: Signals, row: int) -> str | Clue:
    """For a row that holds one number."""
    name = signals.text("label")[row] or f"input {signals['slot'][row]:.0f}"
    mine, theirs = (
        signals.text(f"{prefix}value")[row] or f"{signals[mean][row]:.7g}"
        for prefix, mean in (("", "actual_mean"), ("golden_", "golden_mean"))
    )
    return f"{name} differs" if mine == theirs else Cause.SETTING_DIFFERS.given(name=name, actual=mine, golden=theirs)


@lru_cache(maxsize=1024)
def differing_attributes(op_type: str, actual: str, golden: str) -> tuple[Clue, ...]:
    """From both sides' attributes as JSON. One that a side omits counts as its default, if that is known.

    >>> print(*differing_attributes("LRN", '{"beta": 0.5}', '{"alpha": 1.0}'))
    beta is 0.5 here, 0.75 in the golden
    """
    mine, theirs = parse_attributes(actual), parse_attributes(golden)
    if mine is None or theirs is None:
        return ()
    mine, theirs = (attribute_defaults(op_type) | side for side in (mine, theirs))
    names = [name for name in mine if name in theirs and not _same(mine[name], theirs[name])]
    return tuple(
        Cause.SETTING_DIFFERS.given(name=name, actual=_shown(mine[name]), golden=_shown(theirs[name]))
        for name in names[:_MOST_NAMED]
    )


def parse_attributes(text: str) -> dict[str, Any] | None:
    try:
        attributes = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    return attributes if isinstance(attributes, dict) else None


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_same, first, second, strict=True))
    if isinstance(first, int | float) and isinstance(second, int | float):
        return isclose(first, second, rel_tol=1e-6)  # one side may have stored it in float32
    return bool(first == second)


def _shown(value: Any) -> str:
    return f"{value:.7g}" if isinstance(value, float) else str(value)
