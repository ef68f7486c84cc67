"""`msacc-nb convert`: a file for each tensor, as stored or in another layout."""

import json
import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msacc_nb.compat.files.writing import fitting, private_file, write_lines, write_npy
from msacc_nb.compat.plugins.converters import Converters
from msacc_nb.containers.ge_codes import GE_FORMATS
from msacc_nb.containers.ge_dump import read_ge_header
from msacc_nb.containers.payload import Payload
from msacc_nb.core import Form, Shape, place
from msacc_nb.core.layouts import BLOCK_ROWS, LAYOUTS, LETTERED, LayoutError, block_widths, is_plain, layout_name
from msacc_nb.errors import DumpError, PathNotFoundError, explain, some
from msacc_nb.measuring.loading import SLAB_ELEMENTS, in_numpy_type, load_tensor, slab_windows
from msacc_nb.readers.common.folder import Selection, walk
from msacc_nb.readers.ge.names import DumpName, parse_dump_name
from msacc_nb.readers.ge.overflow import read_record
from msacc_nb.readers.ge.slices import slice_tensors
from msacc_nb.tables import Row, as_shape, file_safe, form_columns, stored_in_row
from msacc_nb.writers.console import complain, say
from msacc_nb.writers.folders import output_folder

_FAILED_LIST = "convert_failed_file_list.txt"
_UNNAMED = DumpName("", "", 0, None, 0, None, None, None, None, "")


class Converted(NamedTuple):
    shape: Shape
    layout: str
    parts: Iterable[np.ndarray]
    """The elements in row-major order. They are read as they are written, so memory stays bounded."""


def stored_array(row: Row) -> Converted:
    form = stored_in_row(row).form
    parts = (load_tensor(row, window=window, stored=True) for window in slab_windows(form.disk_shape))
    return Converted(form.disk_shape, form.layout, map(in_numpy_type, parts))


def in_layout(row: Row, layout: str, shape: Shape | None) -> Converted:
    """`shape`, if given, is the logical shape in the order of `layout`'s letters."""
    form = _logical_form(stored_in_row(row).form, layout, shape)
    row = {**row, **{name: cells[0] for name, cells in form_columns([form]).items()}}
    try:
        placement = place(form)
        if not is_plain(layout):
            return _tiled(in_numpy_type(load_tensor(row)), placement.axes, layout, form.groups)
        turns = sorted(placement.axes) == sorted(layout)
        if placement.axes and layout != "ND" and not turns:
            raise LayoutError(f"Its axes are {placement.axes}.")
    except LayoutError as error:
        hint = "Pass the logical shape with -s." if form.shape is None else str(error)
        raise DumpError(f"{row['path']}: {row['tensor']}, {form.describe()}, cannot become {layout}. {hint}") from None
    if is_plain(form.layout) and not turns:
        layout = "ND"  # nothing says which axis is which, so it stays as it is
    order = [placement.axes.index(letter) for letter in layout] if turns else list(range(len(placement.shape)))
    parts = (load_tensor(row, window=window).transpose(order) for window in slab_windows(placement.shape, order))
    return Converted(tuple(placement.shape[axis] for axis in order), layout, map(in_numpy_type, parts))


def _logical_form(form: Form, layout: str, shape: Shape | None) -> Form:
    if is_plain(form.layout):
        return form._replace(shape=form.disk_shape, stored_shape=None, axes="")
    stored, letters = form.disk_shape, layout if layout in LETTERED else ""
    if shape is not None:
        return form._replace(shape=shape, stored_shape=stored, axes=letters or form.axes)
    if form.shape is None and form.layout in ("NC1HWC0", "NDC1HWC0") and len(stored) == len(form.layout) - 2:
        # With no logical shape, the padding counts as channels.
        n, *depth, c1, h, w, c0 = stored
        return form._replace(shape=(n, c1 * c0, *depth, h, w), axes="NCDHW" if depth else "NCHW")
    return form._replace(axes=form.axes or letters)


def _tiled(array: np.ndarray, axes: str, layout: str, groups: int) -> Converted:
    known = LAYOUTS.get(layout)
    if known and known.named and sorted(axes) == sorted(known.axes):
        array, formula = array.transpose([axes.index(letter) for letter in known.axes]), known.named
    elif known and known.unnamed:
        formula = known.unnamed
    else:
        raise LayoutError("No formula leads there from these axes. Supply a plug-in with -c.")
    try:
        tiling = formula(array.shape, (BLOCK_ROWS, *block_widths(layout, 16)), groups)  # msaccucmp's, for any type
    except ValueError as error:
        raise LayoutError(f"Its shape does not fit ({error}).") from None
    tiles = np.zeros(tiling.split_shape or tiling.shape, array.dtype)
    tiles[tuple(tiling.locate(*np.indices(array.shape, sparse=True)))] = array
    return Converted(tiling.shape, layout, [tiles])


def save_tensor(folder: Path, name: str, row: Row, array: Converted, kind: str, *, names_shape: bool = False) -> Path:
    """`name` is the dump file's. `names_shape` puts the shape in the new file's name, as `convert -f` does."""
    parts = iter(array.parts)
    first = next(parts)
    start = f"{name}.{row['io']}.{row['slot']}"
    if kind == "bin":
        lengths = array.shape if names_shape else (np.prod(array.shape, dtype=np.int64),)
        path = fitting(folder, f"{start}.{_joined(lengths, '_')}.{first.dtype.name}.{array.layout}.bin")
        with private_file(path, binary=True) as file:
            file.writelines(part.tobytes() for part in chain([first], parts))
        return path
    if kind == "msnpy":
        start = f"{_mindspore_name(name, row['op'])}.{row['io']}.{row['slot']}.{array.layout}"
    elif names_shape:
        start += f".{_joined(array.shape, 'x')}"
    path = fitting(folder, f"{start}.{'pt' if kind == 'pt' else 'npy'}")
    if kind == "pt":
        _write_pt(path, np.concatenate([part.ravel() for part in (first, *parts)]).reshape(array.shape))
    else:
        write_npy(path, array.shape, chain([first], parts))
    return path


def _joined(lengths: Sequence[object], separator: str) -> str:
    return separator.join(map(str, lengths))


def _mindspore_name(name: str, op: str) -> str:
    fields = name.split(".")
    return ".".join([fields[0], file_safe(op.rpartition("/")[2]), *fields[2:]]) if len(fields) == 5 and op else name


def _write_pt(path: Path, array: np.ndarray) -> None:
    try:
        import torch
    except ImportError:
        raise DumpError("-t pt needs PyTorch. Install it with: pip install 'msacc-nb[torch]'") from None
    with private_file(path, binary=True) as file:
        torch.save(torch.from_numpy(array), file)


def save_buffers(folder: Path, name: str, path: str) -> int:
    """Copy out a dump's L1 buffers and workspaces. Return how many it has."""
    buffers = read_ge_header(path).buffers
    for position, (kind, offset, size) in enumerate(buffers):
        number = sum(other[0] == kind for other in buffers[:position])
        target = fitting(folder, f"{name}.{kind}.{number}.bin")
        with closing(Payload(path, max(offset, 0))) as payload, private_file(target, binary=True) as file:
            for start in range(0, size, SLAB_ELEMENTS):
                block = np.empty(min(SLAB_ELEMENTS, size - start), np.uint8)
                payload.read_into(start, block)
                file.write(block.data)
    return len(buffers)


def run(options: Namespace) -> int:
    given = (
        [options.dump_file] if os.path.exists(options.dump_file) else list(filter(None, options.dump_file.split(",")))
    )
    conversion = Conversion(options, output_folder(options.output, given))
    files = [file for path in given for file in _dump_files(path)]
    if not files:
        raise DumpError(f"{options.dump_file} holds no GE dump file. Pass the folder of one step, not one above it.")
    if repeated := [name for name, count in Counter(name for _, name in set(files)).items() if count > 1]:
        raise DumpError(f"Several of the dumps are named {some(repeated)}. Convert each into a folder of its own.")
    failures = [failure for path, name in files if (failure := conversion.convert(path, name))]
    say(f"Wrote {conversion.count:,} files from {len(files):,} dumps in {conversion.folder}")
    if failures:
        write_lines(conversion.folder / _FAILED_LIST, failures)
        raise DumpError(f"{len(failures):,} of the dumps failed. They are listed in {conversion.folder / _FAILED_LIST}")
    return 0


def _dump_files(path: str) -> Iterator[tuple[str, str]]:
    """Each dump's path and full name, in one folder and not below it."""
    folder = next(walk(os.path.abspath(os.path.expanduser(path)), Selection()))
    if isinstance(folder, DumpError):
        raise PathNotFoundError(str(folder))
    for name, full_name in folder.named_files():
        parsed = parse_dump_name(full_name)
        if folder.given_file or (parsed and not parsed.suffix) or name.isdigit() or name.endswith((".pb", ".quant")):
            yield folder.join(name), full_name


def tensor_rows(path: str, name: str) -> list[Row]:
    """The tensors of one dump file, as rows that `load_tensor` takes."""
    tensors = slice_tensors(path, parse_dump_name(name) or _UNNAMED, read_ge_header(path))
    forms = form_columns([tensor.form for tensor in tensors])
    return [
        {key: cells[position] for key, cells in forms.items()}
        | {key: getattr(tensor, key) for key in ("op", "io", "slot", "path", "offset", "error")}
        | {"tensor": f"{tensor.io}:{tensor.slot}"}
        for position, tensor in enumerate(tensors)
        if tensor.path  # an unused input has no values
    ]


def save_record(folder: Path, path: str, name: str) -> None:
    write_lines(fitting(folder, f"{name}.output.0.json"), [json.dumps(read_record(path), indent=4)])


class Conversion:
    def __init__(self, options: Namespace, folder: Path) -> None:
        self.folder, self.count = folder, 0
        self._kind, self._shape = options.type, as_shape(options.shape)
        self._layout = layout_name(options.format) if options.format else None
        if self._layout and self._layout not in GE_FORMATS.values():
            raise DumpError(f"-f {options.format} is not a layout. Pass one such as NCHW, NHWC, ND or FRACTAL_Z.")
        self._plugins = Converters(options.custom_script_path)
        chosen = {"input": options.input_tensor, "output": options.output_tensor}
        self._only = next((f"{io}:{slot}" for io, slot in chosen.items() if slot is not None), None)

    def convert(self, path: str, name: str) -> str:
        """Return "", or the file's line in the list of failures. One bad tensor does not stop the others."""
        try:
            if (parse_dump_name(name) or _UNNAMED).is_overflow_record:
                save_record(self.folder, path, name)
                self.count += 1
                return ""
            rows = [row for row in tensor_rows(path, name) if self._only in (None, row["tensor"])]
            if self._only and not rows:
                raise DumpError(f"{path} has no {self._only}. Leave out -i and -o to convert all that it has.")
            failed = [row["tensor"] for row in rows if not self._saved(row, name)]
            if not self._layout:
                self.count += save_buffers(self.folder, name, path)
        except DumpError as error:
            complain(explain(path, error))
            return path
        return ",".join([path, *failed]) if failed else ""

    def _saved(self, row: Row, name: str) -> bool:
        try:
            save_tensor(self.folder, name, row, self._array(row), self._kind, names_shape=bool(self._layout))
        except DumpError as error:
            complain(str(error))
            return False
        self.count += 1
        return True

    def _array(self, row: Row) -> Converted:
        if self._layout is None or self._layout == row["layout"]:
            return stored_array(row)
        if self._plugins.has(row["layout"], self._layout):
            array = self._plugins.convert(row, self._layout, self._shape or row["shape"])
            return Converted(array.shape, self._layout, [array])
        return in_layout(row, self._layout, self._shape)
