"""Which rows feed which, as arrays that the browser can walk."""

from itertools import accumulate

import numpy as np
import pandas as pd

from msacc_nb.tables.columns import group_codes, texts


def edges(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Row `r` is fed by `sources[starts[r]:starts[r + 1]]`. Rows of one run of one op share a number in `ops`."""
    runs, ops = group_codes(table, "step", "rank"), group_codes(table, "scope", "step", "rank", "op", "run")
    places = list(zip(runs.tolist(), group_codes(table, "scope").tolist(), strict=True))
    names = texts(table["tensor"])
    rows = {(place, name): row for row, (place, name) in enumerate(zip(places, names, strict=True))}
    column = next((name for name in ("upstream", "inputs") if name in table), None)
    cells = table[column].tolist() if column else [()] * len(table)
    feeding = [
        [row for name in cell if (row := rows.get((place, name))) is not None]
        if isinstance(cell, list | tuple | np.ndarray)
        else []
        for place, cell in zip(places, cells, strict=True)
    ]
    return {
        "ops": (ops if "op" in table else np.arange(len(table))).astype(np.uint32),
        "starts": np.fromiter(accumulate(map(len, feeding), initial=0), np.uint32),
        "sources": np.array([row for found in feeding for row in found], np.uint32),
    }
