"""Find the operator behind an accuracy regression, from two runs' tensor dumps.

`compare` gives a DataFrame, `diagnose` names the suspects, `explore` shows them and `to_html` shares them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from msacc_nb.analysis.comparison import compare as compare

__version__ = "0.1.0"

# Each name loads its module on first use, so that `import msacc_nb` and `msacc-nb --help` cost nothing.
_HOMES = {
    "DumpError": "errors",
    "compare": "analysis.comparison",
    "load_pair": "analysis.loading",
    "load_tensor": "analysis.loading",
    "metrics": "analysis.comparison",
    "pair": "analysis.matching.pairing",
    "read_dump": "readers.dump",
    "read_graph": "readers.graphs.load",
    "read_mapping": "readers.graphs.mapping",
    "register_layout": "core.layouts",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'msacc_nb' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"msacc_nb.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
