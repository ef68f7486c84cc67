"""`to_html`: the explorer as one file that needs no kernel, no network and none of the dumps."""

import os
import platform
from base64 import b64encode
from datetime import datetime
from html import escape
from importlib.metadata import version
from pathlib import Path
from typing import Any

import orjson
import pandas as pd

from msacc_nb import __version__
from msacc_nb.analysis.views.kinds import choose_metric
from msacc_nb.analysis.views.reduction import CELLS
from msacc_nb.containers.atomic import refuse_inside, replacing
from msacc_nb.diagnosis.summary import place_of
from msacc_nb.errors import PathError
from msacc_nb.widgets import assets
from msacc_nb.widgets.contents import PARTS, Contents
from msacc_nb.widgets.report.parcels import INSPECTED, Parcels
from msacc_nb.widgets.report.privacy import Scrubber
from msacc_nb.widgets.sheet import ShownTable, TableLike
from msacc_nb.widgets.state import State, notes_by_row, rows_of
from msacc_nb.widgets.static import static_html

_FULL_PRECISION_ROWS = 2_000
_VALUE_COLUMNS = ("value", "golden_value")

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'unsafe-inline' 'unsafe-eval' blob: data:">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
html {{ color-scheme: light dark; background: #f4f5f7; color: #1c2128; font: 13px/1.5 system-ui, sans-serif; }}
@media (prefers-color-scheme: dark) {{ html {{ background: #0e1013; color: #e3e6ea; }} }}
body {{ max-width: 1440px; margin: 0 auto; padding: 20px; overflow-wrap: anywhere; }}
h1 {{ font-size: 20px; margin: 0 0 12px; }}
footer {{ display: grid; grid-template-columns: max-content 1fr; gap: 4px 16px; margin: 16px 4px; opacity: .8; }}
</style>
</head>
<body>
<h1>{title}</h1>
<noscript><p>This is only a summary, because scripts are off here. To explore, open the file in a browser.
In JupyterLab, choose Trust HTML.</p></noscript>
{static}
<main id="explorer"></main>
<footer>{about}</footer>
{parcels}
<script type="module">
{loader}
showReport(document.getElementById("explorer"), {state});
</script>
</body>
</html>
"""


def to_html(
    table: TableLike | State,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    values: bool = True,
    paths: bool = False,
) -> Path:
    """Write the explorer as one HTML file that works offline, and return its path.

    Parameters
    ----------
    table
        Any table that `explore` takes, or the widget itself, to include its notes and dismissals.
    path
        The file to write. It is replaced whole or not at all.
    title
        The page's heading.
    values
        Embed inspector views of the top five suspects and the selected row. They hold some of those tensors' values.
    paths
        Keep absolute paths. By default each is cut to its file name.
    """
    widget = table if isinstance(table, State) else None
    source = Contents(ShownTable(table.annotated() if isinstance(table, State) else table))
    scrubber = Scrubber(source.sheet.table)
    scrub = str if paths else scrubber.text
    shared = source.sheet.table if paths else scrubber.table()
    shared = shared if values else shared.drop(columns=list(_VALUE_COLUMNS), errors="ignore")
    contents = Contents(ShownTable(shared), compact=len(shared) > _FULL_PRECISION_ROWS)
    _check_target(path, source.sheet)

    state = _first_state(contents, widget, source.sheet)
    rows = contents.open_leads(contents.sheet.annotations()[1])[:INSPECTED]
    rows = list(dict.fromkeys(rows + [state["selected"]] * (state["selected"] is not None)))
    parcels = Parcels(contents, source, scrub)
    parcels.fill(state["columns"], state["metric"], rows if values and "path" in source.sheet.table else [])
    state["columns"] = [name for name in state["columns"] if f"column/{name}" in parcels.by_name]

    page = _PAGE.format(
        title=escape(title or "Accuracy report"),
        static=static_html(contents, state["metric"], PARTS, state["_static"]),
        about="".join(f"<b>{name}</b><span>{escape(text)}</span>" for name, text in _about(contents, parcels, paths)),
        parcels="\n".join(_script(name, parcel) for name, parcel in parcels.by_name.items()),
        loader=assets.loader(),
        state=orjson.dumps(state).decode().replace("<", "\\u003c"),
    )
    try:
        with replacing(path) as draft:
            draft.write_text(page, "utf-8")
    except OSError as error:
        raise PathError(f"{path} cannot be written ({error.strerror}). Choose another file for the report.") from None
    return Path(path).expanduser()


def _check_target(path: str | os.PathLike[str], sheet: ShownTable) -> None:
    """The report may not replace a tensor's file."""
    name = Path(path).name
    for column in ("path", "golden_path"):
        if column in sheet.table:
            refuse_inside(
                path, [one for one in sheet.table[column].dropna().tolist() if str(one).endswith(name)], "report"
            )


def _first_state(contents: Contents, widget: State | None, source: ShownTable) -> dict[str, Any]:
    """What the widget's traits would be. A reader starts with no filter, so that nothing is hidden from them."""
    sheet = contents.sheet
    notes, dismissed = sheet.annotations()
    leads = contents.open_leads(dismissed)
    selected = source.keys.row_of(widget.selected) if widget else None
    metric = widget.metric if widget and widget.metric in contents.summary["metrics"] else None
    return {
        "_parts": PARTS,
        "_version": assets.code_version(),
        "_static": "msacc-static",
        "selected": leads[0] if selected is None and leads else selected,
        "search": "",
        "filters": {},
        "sort": None,
        "columns": [name for name in widget.columns if name in sheet.table] if widget else sheet.default_columns(),
        "metric": choose_metric(sheet.table, metric),
        "view": "order",
        "notes": notes_by_row(notes, sheet),
        "dismissed": rows_of(dismissed, sheet),
    }


def _script(name: str, parcel: bytes) -> str:
    return f'<script type="application/gzip" data-parcel="{escape(name)}">{b64encode(parcel).decode()}</script>'


def _span(tolerances: pd.Series) -> str:
    low, high = tolerances.min(), tolerances.max()
    return f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}, by row"


def _about(contents: Contents, parcels: Parcels, paths: bool) -> list[tuple[str, str]]:
    table = contents.sheet.table
    keys = map(contents.sheet.keys.at, parcels.inspected)
    names = "; ".join(", ".join(filter(None, (key.tensor, place_of(key._asdict())))) for key in keys)
    embedded = f"Embedded for {names}: up to {CELLS:,} elements of each side, a sample, and the worst elements."
    statistics = "The table holds statistics, such as each tensor's range, and evidence may quote a value."
    tools = [f"{name} {version(name)}" for name in ("numpy", "pandas", "plotly")]
    settings = [
        f"{name} {_span(table[name])}"
        for name in ("rtol", "atol")
        if contents.sheet.has_values(name) and table[name].dtype.kind == "f"
    ]
    lines = {
        "Tensor values": f"{embedded if names else 'None are embedded.'} {statistics}",
        "Paths": "Absolute paths are included." if paths else "Absolute paths are cut to their file names.",
        "Settings": "; ".join(settings),
        "Left out": parcels.left_out and f"To keep the file small, the columns {', '.join(parcels.left_out)}.",
        "Versions": ", ".join([f"msacc_nb {__version__}", f"Python {platform.python_version()}", *tools]),
        "Written": datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %z"),
    }
    return [(name, str(text)) for name, text in lines.items() if text]
