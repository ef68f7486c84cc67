"""The user's convert_SRC_to_DST.py plug-ins, which take the place of our layout formulas."""

from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.compat.files.writing import write_npy
from msacc_nb.compat.plugins.loading import find_plugins, load_function
from msacc_nb.containers.npy import read_npy_header
from msacc_nb.core import LETTERED, Form, Shape, layout_name
from msacc_nb.errors import DumpError
from msacc_nb.measuring.loading import in_numpy_type, load_tensor
from msacc_nb.tables import Row, as_shape, form_columns, stored_in_row, texts


class Converters:
    def __init__(self, home: str | None) -> None:
        self._plugins = {}
        for name, path in find_plugins(home, "format_convert", "convert_").items():
            source, _, target = name.partition("_to_")
            self._plugins[layout_name(source), layout_name(target)] = path, load_function(path, "convert")

    def __bool__(self) -> bool:
        return bool(self._plugins)

    def has(self, source: str, target: str) -> bool:
        return source != target and (source, target) in self._plugins

    def convert(self, row: Row, target: str, shape: Shape | None) -> np.ndarray:
        """The row's tensor through its plug-in, with each axis then cut to `shape`, as msaccucmp does."""
        form = stored_in_row(row).form
        path, function = self._plugins[form.layout, target]
        arguments = [list(form.disk_shape), list(shape or ()), in_numpy_type(load_tensor(row, stored=True)).ravel()]
        try:
            array = function(*arguments, *[form.groups][: len(signature(function).parameters) > 3])
            if not isinstance(array, np.ndarray) or array.dtype.hasobject:
                raise TypeError("it must return a NumPy array of numbers")
        except Exception as error:
            raise DumpError(f"The plug-in {path} failed on {row['path']} ({type(error).__name__}: {error}).") from None
        is_padded = shape is not None and len(shape) == array.ndim and (target == "ND" or target in LETTERED)
        return array[tuple(slice(length) for length in shape or ())] if is_padded else array

    def applied(self, tensors: pd.DataFrame, preview: pd.DataFrame, scratch: Path) -> pd.DataFrame:
        """The tensor table with each row that a plug-in converts pointing at its result, saved in `scratch`.

        `preview`, from `pair`, says which layout and shape each row's golden has.
        """
        pairs = preview[preview["golden_tensor"].notna() & preview["path"].notna()].to_dict("records")
        paired = {(row["path"], row["offset"]): row for row in pairs}
        changes: dict[int, dict[str, Any]] = {}
        for position, place in enumerate(zip(texts(tensors["path"]), tensors["offset"].tolist(), strict=True)):
            if (row := paired.get(place)) and (target := self._target(row)):
                changes[position] = self._saved(row, target, scratch / f"converted_{position}")
        rows = [row | changes.get(position, {}) for position, row in enumerate(tensors.to_dict("records"))]
        return pd.DataFrame(rows, dtype=object).astype(tensors.dtypes.to_dict())

    def _target(self, row: Row) -> str | None:
        form, golden = stored_in_row(row).form, stored_in_row(row, "golden_").form
        if golden.layout != "ND" and golden.layout not in LETTERED:
            return None
        ranked = [order for order in LETTERED if len(order) == len(golden.shape or ())]
        stated = golden.layout if golden.layout in ranked else form.axes
        targets = [stated, "ND"] if stated in ranked else [*ranked[:1], "ND", stated, *ranked]
        return next((target for target in targets if self.has(form.layout, target)), None)

    def _saved(self, row: Row, target: str, path: Path) -> dict[str, Any]:
        try:
            array = self.convert(row, target, as_shape(row["golden_shape"]))
        except DumpError as error:
            return {"error": str(error)}
        write_npy(path, array.shape, [array])
        form, offset, _ = read_npy_header(str(path))
        # The values keep their own type's rounding, though NumPy may hold them in a wider one.
        declared = Form(row["dtype"], form.shape, stored_dtype=form.dtype)
        cells = {name: column[0] for name, column in form_columns([declared]).items()}
        return {**cells, "path": str(path), "offset": offset}
