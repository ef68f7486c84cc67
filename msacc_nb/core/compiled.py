"""Load the compiled loops on first use, and say so if that means waiting for the compiler."""

import sys
from functools import cache
from importlib import import_module
from types import ModuleType


@cache
def kernels() -> ModuleType:
    """The `kernels` module. Importing numba takes a third of a second, so nothing else does."""
    from numba.core import event

    class Announcer(event.Listener):
        said = False

        def on_start(self, _: object) -> None:
            if not self.said:
                self.said = True
                message = "msacc_nb: compiling the comparison kernel. This takes a few seconds, once per install."
                print(message, file=sys.stderr, flush=True)

        def on_end(self, _: object) -> None:
            """Nothing to add."""

    with event.install_listener("numba:compile", Announcer()):
        return import_module("msacc_nb.core.kernels")
