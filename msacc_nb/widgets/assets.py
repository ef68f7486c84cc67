"""The JavaScript and CSS of the front end. None comes from the network."""

from functools import cache
from hashlib import sha256
from importlib.resources import files

import orjson

from msacc_nb.widgets.parcels import pack

_WEB = files("msacc_nb.widgets") / "web"
_LOADER = "loader.js"


def loader() -> str:
    """The one module that a widget carries. It asks for the others, so that a notebook stores none of them."""
    return (_WEB / _LOADER).read_text("utf-8")


@cache
def _sources() -> dict[str, str]:
    entries = sorted(_WEB.iterdir(), key=lambda entry: entry.name)
    wanted = [entry for entry in entries if entry.name.endswith((".js", ".css")) and entry.name != _LOADER]
    return {entry.name: entry.read_text("utf-8") for entry in wanted}


@cache
def code_version() -> str:
    """Tells apart two versions of the package whose kernels share one page."""
    return sha256(orjson.dumps(_sources())).hexdigest()[:12]


@cache
def code_parcel() -> bytes:
    return pack(_sources(), 6)


@cache
def plotly_parcel(level: int) -> bytes:
    return pack((files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"), level)
