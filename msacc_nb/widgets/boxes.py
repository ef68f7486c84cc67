"""Notice when a box of widgets is displayed. ipywidgets does not tell its children."""

from collections.abc import Callable, Iterator

from IPython.core.getipython import get_ipython
from ipywidgets import Box, Widget


def leaves(widget: Widget) -> Iterator[Widget]:
    if isinstance(widget, Box):
        for child in widget.children:
            yield from leaves(child)
    else:
        yield widget


def before_display_of_boxes(action: Callable[[Box], None]) -> None:
    """Have IPython call `action`, and then display the box as it would have."""

    def announce(box: Box) -> None:
        action(box)
        if not hasattr(box, "_ipython_display_"):
            raise NotImplementedError  # IPython's signal to go on to the object's usual formats
        box._ipython_display_()

    formats = getattr(get_ipython(), "display_formatter", None)
    if formats and Box not in formats.ipython_display_formatter:
        formats.ipython_display_formatter.for_type(Box, announce)
