"""Load the compiled loops on first use, and say so if that means waiting for the compiler."""

import sys
from functools import cache
from importlib import import_module
from types import ModuleType

uses_cache = True
_HOW_OFTEN = {
    True: "once per install",
    False: "in every process, since no cache can be written. Set NUMBA_CACHE_DIR to a folder that can",
}


@cache
def kernels() -> ModuleType:
    """The `kernels` module. Importing numba takes a third of a second, so nothing else does."""
    global uses_cache
    try:
        return _announced_import()
    except OSError, RuntimeError:  # numba finds no folder for its cache, or cannot write there after all
        uses_cache = False
        return _announced_import()


def _announced_import() -> ModuleType:
    from numba.core import event

    class Announcer(event.Listener):
        said = False

        def on_start(self, _: object) -> None:
            if not self.said:
                self.said = True
                message = f"compiling the comparison kernel. This takes a few seconds, {_HOW_OFTEN[uses_cache]}."
                print(f"msacc_nb: {message}", file=sys.stderr, flush=True)

        def on_end(self, _: object) -> None:
            """Nothing to add."""

    with event.install_listener("numba:compile", Announcer()):
        return import_module("msacc_nb.core.kernels")
