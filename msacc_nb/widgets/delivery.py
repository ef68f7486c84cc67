"""Which parcels a live widget sends, and the messages that carry them."""

from collections.abc import Collection, Iterator
from typing import Any

from msacc_nb.widgets import assets
from msacc_nb.widgets.contents import Contents
from msacc_nb.widgets.parcels import pack

MESSAGE_BYTES = 1 << 20
_SMALL_TABLE = 20_000  # rows; up to here, what a click needs is sent before it is asked for


def first_parcels(contents: Contents, parts: Collection[str], columns: list[str], plot: str) -> Iterator[str]:
    """What a first paint needs. The browser's requests wait while the kernel is busy, so these go unasked."""
    summary, is_small = contents.summary, len(contents.sheet) <= _SMALL_TABLE
    yield from ("code", "summary")
    names = ["tensor", summary["category"], summary["mainColumn"], "position", *columns * ("table" in parts)]
    names += (contents.details + summary["facets"]) * is_small
    yield from (f"column/{name}" for name in dict.fromkeys(names) if name)
    yield from ("aliases", "edges") * is_small
    if "overview" in parts or "inspector" in parts:
        yield "plotly"
    if "overview" in parts:
        yield f"plot/{plot}"


def parcel_of(contents: Contents, name: str) -> bytes:
    if name == "code":
        return assets.code_parcel()
    return assets.plotly_parcel(1) if name == "plotly" else pack(contents.get(name))


def messages(name: str, parcel: bytes, *, pushed: bool = False) -> Iterator[tuple[dict[str, Any], list[bytes]]]:
    """A header and a buffer for each part. web/loader.js joins them."""
    starts = range(0, len(parcel), MESSAGE_BYTES)
    for part, start in enumerate(starts):
        header = {"name": name, "part": part, "parts": len(starts), "pushed": pushed}
        yield header, [parcel[start : start + MESSAGE_BYTES]]
