"""`msacc-nb convert`."""

import json
import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msacc_nb.compat.files.converted import Converted, in_layout, save_buffers, save_tensor, stored_array
from msacc_nb.compat.files.writing import fitting, write_lines
from msacc_nb.compat.plugins.converters import Converters
from msacc_nb.containers.ge_codes import GE_FORMATS
from msacc_nb.containers.ge_dump import read_ge_header
from msacc_nb.core.layouts import layout_name
from msacc_nb.errors import DumpError, PathNotFoundError, explain, some
from msacc_nb.readers.common.folder import Selection, walk
from msacc_nb.readers.ge.names import DumpName, parse_dump_name
from msacc_nb.readers.ge.overflow import read_record
from msacc_nb.readers.ge.slices import slice_tensors
from msacc_nb.tables.storage import Row, as_shape, form_columns
from msacc_nb.writers.console import complain, say
from msacc_nb.writers.folders import output_folder

_FAILED_LIST = "convert_failed_file_list.txt"
_UNNAMED = DumpName("", "", 0, None, 0, None, None, None, None, "")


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
