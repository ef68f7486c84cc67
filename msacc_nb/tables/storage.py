"""The columns that say how to load a tensor, to and from `Form` and `Stored`."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pandas as pd

from msacc_nb.containers.payload import Stored
from msacc_nb.core import Factors, Form, Shape
from msacc_nb.errors import DumpError
from msacc_nb.tables.columns import numbers, texts, words

FORM_COLUMNS = ("dtype", "shape", "layout", "storage")

_SHAPE = re.compile(r"[\[(]\s*([0-9]{1,18}(\s*[,;]\s*|\s+|(?=[\])]))){0,32}[\])]")

type Row = Mapping[str, Any] | pd.Series


def as_shape(value: Any) -> Shape | None:
    """A shape cell as a tuple. Parquet gives arrays back, and NaN or None where there is none; CSV gives text."""
    if type(value) is tuple:
        return value
    if isinstance(value, str):
        return tuple(map(int, re.findall("[0-9]+", value))) if _SHAPE.fullmatch(value) else None
    return tuple(map(int, value)) if isinstance(value, Iterable) else None


@lru_cache(maxsize=4096)
def _cells(form: Form | None) -> tuple[str | None, Shape | None, str | None, str | None]:
    if form is None:
        return None, None, None, None
    details = {
        name: getattr(form, name) for name in Form._fields[3:] if getattr(form, name) != Form._field_defaults[name]
    }
    return form.dtype, form.shape, form.layout, json.dumps(details, separators=(",", ":")) if details else ""


def form_columns(forms: Sequence[Form | None], prefix: str = "") -> dict[str, list[Any]]:
    """FORM_COLUMNS for these forms. `storage` is JSON of whatever in a Form the other three do not hold."""
    cells = [_cells(form) for form in forms]
    return {prefix + name: [row[index] for row in cells] for index, name in enumerate(FORM_COLUMNS)}


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


@lru_cache(maxsize=4096)
def _form(dtype: str, shape: Shape | None, layout: str, storage: str) -> Form:
    try:
        details = {name: _frozen(value) for name, value in json.loads(storage or "{}").items()}
        return Form(dtype, shape, layout or "ND", **details)
    except ValueError, TypeError, AttributeError:
        raise DumpError(f"The table's `storage` cell {storage!r} is damaged. Read the dump again.") from None


def forms_of(table: pd.DataFrame, prefix: str = "") -> list[Form]:
    """Each row's form; with the prefix "golden_", its golden's."""
    dtypes, layouts, storages = (texts(table[prefix + name]) for name in ("dtype", "layout", "storage"))
    return list(map(_form, dtypes, map(as_shape, table[prefix + "shape"].tolist()), layouts, storages, strict=True))


def stored_of(table: pd.DataFrame, prefix: str = "") -> list[Stored]:
    """Where each row's tensor is. The path is "" for a row with no values."""
    offsets = table[prefix + "offset"].to_numpy("int64", na_value=0).tolist()
    return list(map(Stored, texts(table[prefix + "path"]), offsets, forms_of(table, prefix), strict=True))


def stored_in_row(row: Row, prefix: str = "") -> Stored:
    """`stored_of` for one row."""
    path, dtype, layout, storage = (
        os.fspath(cell) if isinstance(cell := row.get(prefix + name), str | os.PathLike) else ""
        for name in ("path", "dtype", "layout", "storage")
    )
    offset: Any = row.get(prefix + "offset")
    form = _form(dtype, as_shape(row.get(prefix + "shape")), layout, storage)
    return Stored(path, 0 if pd.isna(offset) else int(offset), form)


def factors_of(table: pd.DataFrame) -> list[Factors | None]:
    """What dequantises each row."""
    columns = numbers(table, "quant_scale").tolist(), numbers(table, "quant_offset").tolist()
    return list(map(_factors, *columns, words(table, "quant_factors"), strict=True))


def factors_in_row(row: Row) -> Factors | None:
    scale, offset = (
        float("nan") if pd.isna(cell := row.get(name)) else cell for name in ("quant_scale", "quant_offset")
    )
    return _factors(scale, offset, many if isinstance(many := row.get("quant_factors"), str) else "")


def _factors(scale: Any, offset: Any, many: str) -> Factors | None:
    return Factors(float(scale), float(offset) if offset == offset else 0.0, many) if scale == scale else None


def against_local(row: Row) -> dict[str, Any]:
    """A replayed row, with what the reference computes from the actual's upstream values in its golden's place."""
    if pd.isna(row.get("local_error")):
        raise DumpError(f"{row.get('tensor')} was not replayed, so it has no local values. Pass a row from replay().")
    is_copy = not isinstance(row.get("local_path"), str)  # it only hands on another row's values
    names = ("path", "offset", *FORM_COLUMNS, "fingerprint")
    return {**row} | {f"golden_{name}": row.get(name if is_copy else f"local_{name}") for name in names}
