"""What every widget of the explorer has in common: its table, its links, and its line to the browser."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, ClassVar

import anywidget
import numpy as np
import pandas as pd
import traitlets as t
from IPython.core.getipython import get_ipython
from IPython.display import display

from msacc_nb.analysis.relocation import relocate
from msacc_nb.analysis.views.kinds import choose_metric
from msacc_nb.errors import DumpError
from msacc_nb.measuring.loading import load_pair, load_tensor
from msacc_nb.readers.common.text import PathLike
from msacc_nb.widgets import assets
from msacc_nb.widgets.boxes import displayed_with
from msacc_nb.widgets.contents import VIEWS, Contents
from msacc_nb.widgets.delivery import first_parcels, messages, parcel_of
from msacc_nb.widgets.parcels import pack
from msacc_nb.widgets.report.page import to_html
from msacc_nb.widgets.sheet import ShownTable, TableLike
from msacc_nb.widgets.state import SHARED, State
from msacc_nb.widgets.static import static_html, static_text


class Component(anywidget.AnyWidget, State):
    """A view of a table. Pass another component in place of the table to share its selection and filters.

    Attributes
    ----------
    selected
        The selected row's `Key`, or None. Set it to a key, a row, or a tensor's or op's name.
    search
        Words that a row's names must all contain.
    filters
        By column, a list of values or ``{"min": ..., "max": ...}``. `op_class` and `position` work too.
    sort
        ``(column, "ascending")``, ``(column, "descending")``, or None for the table's own order.
    columns, metric, view
        What the table and the overview show.
    notes, dismissed
        The user's text by key, and the keys of suspects that they have ruled out.
    """

    PARTS: ClassVar[tuple[str, ...]] = ()

    _esm = assets.loader()
    _parts: Any = t.List().tag(sync=True)
    _version = t.Unicode().tag(sync=True)
    _static = t.Unicode().tag(sync=True)
    view = t.Enum(VIEWS, "order").tag(sync=True)

    def __init__(self, table: TableLike | Component, **traits: Any) -> None:
        self._open = table._contents if isinstance(table, Component) else Contents(ShownTable(table))
        sheet = self._sheet
        self._group: list[Component] = [self]
        self._pushed: set[str] = set()
        notes, dismissed = sheet.annotations()
        leads = self._contents.open_leads(dismissed)
        super().__init__(
            _parts=list(self.PARTS),
            _version=assets.code_version(),
            selected=sheet.keys.at(leads[0]) if leads else None,
            columns=sheet.default_columns(),
            metric=choose_metric(sheet.table, None),
            notes=notes,
            dismissed=dismissed,
        )
        self._static = f"msacc-static-{self.model_id}"
        self.on_msg(self._on_request)
        self.observe(self._share, SHARED)
        try:
            if isinstance(table, Component):
                link(table, self)
            for name, value in traits.items():
                if not self.has_trait(name):
                    raise TypeError(f"{type(self).__name__} has no setting {name!r}.")
                setattr(self, name, value)
            if get_ipython():
                self._push()  # it may join a box that is already on show
        except Exception:
            self.close()
            raise

    @property
    def row(self) -> pd.Series | None:
        """The selected row."""
        row = self._sheet.keys.row_of(self.selected)
        return None if row is None else self._sheet.given.iloc[row]

    def to_frame(self) -> pd.DataFrame:
        """The rows as now filtered and sorted, with all their columns, and `user_note` and `dismissed` if in use."""
        return self.annotated().iloc[self._sheet.shown(self.search, self.filters, self.sort)].copy()

    def arrays(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The selected row's actual and golden arrays. The golden is None in a table of one dump."""
        number = self._sheet.keys.row_of(self.selected)
        if number is None:
            raise DumpError("No row is selected. Click one, or set `selected` to a tensor's name.")
        row = self._sheet.table.iloc[number]
        return load_pair(row) if "golden_path" in row else (load_tensor(row), None)

    def relocate(self, actual: PathLike | None = None, golden: PathLike | None = None) -> None:
        """Read tensors from the folders to which the dumps have moved."""
        self._sheet.given, self._sheet.table = (
            relocate(one, actual, golden) for one in (self._sheet.given, self._sheet.table)
        )
        self._revision += 1

    def to_html(self, path: PathLike, **options: Any) -> Path:
        """Write the report, with this widget's notes and dismissals. It takes the options of `msacc_nb.to_html`."""
        return to_html(self, path, **options)

    def close(self) -> None:
        """Remove every view, and let go of the table."""
        if self.comm is not None:
            self._group.remove(self)
            self._group, self._open = [], None
            self.layout.close()
        super().close()

    def __repr__(self) -> str:
        # A box asks for this as it is displayed. The first component of each table then leaves the static view.
        alike = (other for other in displayed_with() if isinstance(other, Component) and other._open is self._open)
        if self._open and get_ipython() and next(alike, None) is self:
            self._display_static(("finding", "overview"), f"{self._static} msacc-of-box")
        return f"<{type(self).__name__}: {self._open.finding['headline'] if self._open else 'closed'}>"

    def _linked_columns(self) -> Iterable[str]:
        return {name for other in self._group for name in other._sheet.table}

    def _share(self, change: Any) -> None:
        for other in self._group:
            if other is not self:
                setattr(other, change.name, getattr(self, change.name))

    def _ipython_display_(self) -> None:
        self._display_static(self.PARTS, self._static)
        self._push()
        self._pushed.clear()  # the page may have been reloaded before the next display
        bundle, metadata = self._repr_mimebundle_() or ({}, {})
        display({**bundle, "text/plain": "Run this cell to explore."}, metadata=metadata, raw=True)

    def _display_static(self, parts: Collection[str], css_class: str) -> None:
        """An output of its own, since a trusted notebook never shows a widget's fallback."""
        html = static_html(self._contents, self.metric, parts, css_class)
        display({"text/html": html, "text/plain": static_text(self._contents)}, raw=True)

    def _push(self) -> None:
        for name in first_parcels(self._contents, self.PARTS, self.columns, f"{self.view}/{self.metric or ''}"):
            if name not in self._pushed:
                self._pushed.add(name)
                self._send_parcel(name, parcel_of(self._contents, name), pushed=True)

    def _on_request(self, _: Any, request: dict[str, Any], buffers: Any) -> None:
        name = request["name"]
        try:
            if name == "relocate":
                self.relocate(request.get("actual") or None, request.get("golden") or None)
            parcel = pack({}) if name == "relocate" else parcel_of(self._contents, name)
        except Exception as error:  # the page would wait for ever, and a traceback here reaches no cell
            parcel = pack({"problem": str(error) if isinstance(error, DumpError) else repr(error)})
        self._send_parcel(name, parcel)

    def _send_parcel(self, name: str, parcel: bytes, *, pushed: bool = False) -> None:
        for header, buffers in messages(name, parcel, pushed=pushed):
            self.send(header, buffers)


def link(*components: Component) -> None:
    """Give components one selection, search, filter, sort and set of notes, starting from the first one's.

    Their tables can differ: rows are matched by key.
    """
    group = list(dict.fromkeys(member for component in components for member in component._group))
    state = {name: getattr(group[0], name) for name in SHARED} if group else {}
    for member in group:
        member._group = group
    for member in group:
        for name, value in state.items():
            setattr(member, name, value)
