"""Find the operator behind an accuracy regression, from two runs' tensor dumps.

`compare` gives a DataFrame, `diagnose` names the suspects, `explore` shows them and `to_html` shares them.
"""

from importlib import import_module
from typing import Any

from msacc_nb.memory_cap import spare_arrows_reservation

__version__ = "0.1.0"

spare_arrows_reservation()

# Each name loads its module on first use, so that `import msacc_nb` and `msacc-nb --help` cost nothing.
_HOMES = {
    "DumpError": "errors",
    "assert_healthy": "analysis.checks",
    "check_reproduction": "analysis.checks",
    "compare": "analysis.comparison",
    "compare_passes": "analysis.passes",
    "diagnose": "analysis.diagnosis.suspects",
    "differing_ranks": "analysis.history",
    "error_by_core": "analysis.cores",
    "error_by_pass": "analysis.passes",
    "error_over_time": "analysis.history",
    "example": "example_run",
    "explore": "widgets.explorer",
    "finding": "analysis.diagnosis.summary",
    "first_broken_pass": "analysis.passes",
    "first_diverging_step": "analysis.history",
    "forget_arrays": "containers.memory",
    "headroom": "analysis.headroom",
    "judge": "analysis.diagnosis.verdicts",
    "keep_float32": "writers.precision_list",
    "load_pair": "analysis.loading",
    "load_tensor": "analysis.loading",
    "metrics": "analysis.comparison",
    "op_catalog": "tables.op_catalog",
    "pair": "analysis.matching.pairing",
    "read_dump": "readers.dump",
    "read_graph": "readers.graphs.load",
    "read_kernel_cases": "readers.kernel_cases",
    "read_mapping": "readers.graphs.mapping",
    "read_overflow": "readers.overflow",
    "read_pypto_config": "readers.pypto_config",
    "read_quant": "readers.quant",
    "read_raw": "readers.raw",
    "read_result": "analysis.results",
    "record_onnx": "recorders.onnx",
    "record_torch": "recorders.torch",
    "register_layout": "core.layouts",
    "regressions": "analysis.regressions",
    "relocate": "analysis.relocation",
    "to_html": "writers.report",
    "to_msaccucmp": "writers.msaccucmp.result",
    "top_k": "analysis.top_k",
    "worst_elements": "analysis.detail",
    "write_reproducer": "writers.reproducer",
    "write_result": "writers.result",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'msacc_nb' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"msacc_nb.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
