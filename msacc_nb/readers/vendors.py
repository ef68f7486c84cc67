"""The one list of what each vendor's folder offers. Its modules load when they are first needed."""

from importlib import import_module
from types import ModuleType

SOURCES = (
    *("own.recording", "pypto.dump", "msprobe.dump", "atb.dump", "sglang.dump", "torchair.dump", "mindspore.dump"),
    *("ge.dump", "plain.npy", "plain.saved"),
)
"""Readers of dumps, in the order in which they get to take a folder's files."""
KERNEL_CASES = "msopprof.cases"
LAST_RESORTS = (KERNEL_CASES, "plain.raw")
"""Each gets a turn only if nothing was found before it: in a dump, a .json is litter and a .bin a stray."""

RESULT_FORMATS = ("own.result", "msaccucmp.result", "pypto.result", "msprobe.result")


def modules(names: tuple[str, ...]) -> list[ModuleType]:
    return [import_module(f"{__package__}.{name}") for name in names]
