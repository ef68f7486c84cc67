"""Notice when a box of widgets is displayed, with no hook in IPython. ipywidgets does not tell the children."""

import inspect
from collections.abc import Iterator

from ipywidgets import Box, Widget


def displayed_with() -> Iterator[Widget]:
    """From a widget's `__repr__`: all that are in the box being displayed, if that is why it was called."""
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "_repr_mimebundle_" and isinstance(frame.f_locals.get("self"), Box)):
        frame = frame.f_back
    return _leaves(frame.f_locals["self"]) if frame else iter(())


def _leaves(widget: Widget) -> Iterator[Widget]:
    if isinstance(widget, Box):
        for child in widget.children:
            yield from _leaves(child)
    else:
        yield widget
