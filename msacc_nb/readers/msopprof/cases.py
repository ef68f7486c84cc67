"""The JSON file with which msopprof launches one kernel, and the files that it names: as a table, and as a dump."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath

import pandas as pd

from msacc_nb.core import Form
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.text import PathLike, parse_json, read_json, read_text
from msacc_nb.readers.msopprof.validation import MAX_CASE_BYTES, CaseFile, Parameter, validate
from msacc_nb.tables import Tensor, frame, optional_integers

SOLE_GOLDEN = "golden.bin"
"""What Huawei's scripts call the golden of a case with one output. It is the alias of both."""
LOOKS_FOR = "Kernel cases: the JSON file that msopprof takes as --config"


def read_kernel_cases(path: PathLike, base: PathLike | None = None) -> pd.DataFrame:
    """List the parameters of a kernel's test cases, checked as msopprof's launcher checks them.

    An invalid file raises `DumpError`, a `ValueError`, that names the value. A warning tells of each thing that
    the launcher would pass over in silence, such as a `blockdim` of ``"8"``, and of each file of the wrong size.

    Parameters
    ----------
    path
        The case's JSON file.
    base
        The folder in which the launcher ran. By default, whichever holds most of the case's files: the
        JSON file's folder, the working directory, or the folder above the JSON file's.

    Returns
    -------
    A row per kernel argument, which `load_tensor` opens if it is an input or an output:

    - `case_name`, `slot`, `param_type`, `name`, `dtype`, `shape`, `size_bytes`.
    - `path`, whether it `exists`, and the `reason` if it is missing or has another size.
    - The launch: `kernel_name`, `kernel_path`, `kernel_exists`, `blockdim`, `mode`, `magic`, `device_id`,
      `tiling_key`.
    """
    path = os.path.abspath(os.path.expanduser(path))
    case = validate(read_json(path, MAX_CASE_BYTES), path)
    files = CaseFiles(case, None if base is None else os.path.abspath(os.path.expanduser(base)))
    parameters = case.parameters
    paths = [files.path_of(parameter) for parameter in parameters]
    exists = [os.path.isfile(file) if file else None for file in paths]
    faults = [file_fault(parameter, file) if file else "" for parameter, file in zip(parameters, paths, strict=True)]
    wrong_sizes = [fault for fault, found in zip(faults, exists, strict=True) if fault and found]
    for text in [f"{path}: {surprise}." for surprise in case.surprises] + wrong_sizes:
        warnings.warn(text, stacklevel=2)
    kernel = files.kernel()
    return frame(
        {
            "case_name": [parameter.case for parameter in parameters],
            **{
                column: [getattr(parameter, column) for parameter in parameters]
                for column in ("slot", "param_type", "name", "dtype", "shape")
            },
            "size_bytes": optional_integers([parameter.size for parameter in parameters]),
            "path": paths,
            "exists": pd.array(exists, "boolean"),
            "kernel_name": case.settings["kernel_name"],
            "kernel_path": kernel,
            "kernel_exists": os.path.isfile(kernel),
            **{key: case.settings[key] for key in ("blockdim", "mode", "magic", "device_id")},
            "tiling_key": pd.array([case.settings["tiling_key"]] * len(parameters), "UInt64"),
            "reason": faults,
        }
    )


class CaseFiles:
    """The launcher had one working directory, so one `root` serves all relative paths.

    Looking for each file on its own could fill in a missing output from another run's folder.
    """

    def __init__(self, case: CaseFile, base: str | None = None) -> None:
        self._case = case
        folder = os.path.dirname(case.path)
        self.root = base or max(dict.fromkeys((folder, os.getcwd(), os.path.dirname(folder))), key=self._holdings)

    def kernel(self) -> str:
        return _locate(self._case.settings["kernel_path"], self.root, 1)

    def path_of(self, parameter: Parameter, root: str | None = None) -> str | None:
        # An output keeps its case's folder, or a golden of the same name could be taken for it.
        kept = 2 if parameter.param_type == "output" else 1
        return None if parameter.path is None else _locate(parameter.path, root or self.root, kept)

    def _holdings(self, root: str) -> int:
        paths = [self.path_of(parameter, root) for parameter in self._case.parameters]
        return sum(os.path.isfile(path) for path in paths if path)


def _locate(written: str, root: str, kept: int) -> str:
    """The first place that holds the file, or else where the launcher would look."""
    return next(filter(os.path.isfile, _places(written, root, kept)), next(_places(written, root, kept)))


def _places(written: str, root: str, kept: int) -> Iterator[str]:
    yield os.path.normpath(os.path.join(root, os.path.expanduser(written)))
    if written.startswith(("/", "~")):
        parts = PurePosixPath(written).parts[1:]
        yield from (os.path.join(root, *parts[first:]) for first in range(len(parts) - kept + 1))


def file_fault(parameter: Parameter, path: str) -> str:
    """Why the launcher could not read, or did not write, this file; "" if it is as declared."""
    if not os.path.isfile(path):
        remedy = "Run the case, or copy" if parameter.param_type == "output" else "Copy"
        return f"{path} is missing. {remedy} the case's folders to beside its JSON file."
    size = os.path.getsize(path)
    if size == parameter.size:
        return ""
    form = f" ({parameter.dtype} {list(parameter.shape or ())})" if parameter.dtype else ""
    return (
        f"{path} has {size:,} bytes, but the case declares {parameter.size:,}{form}. "
        "Write it again, or correct the case."
    )


def read(folder: Folder) -> Iterator[Tensor]:
    if folder.path != folder.top:
        return
    for name in [name for name in folder.files if name.lower().endswith(".json")]:
        path = folder.join(name)
        try:
            text = read_text(path, MAX_CASE_BYTES)
        except DumpError:
            if folder.given_file:
                raise
            continue
        if any(key in text for key in ('"test_cases"', '"kernel_path"')):
            folder.take([name])
            yield from _outputs(validate(parse_json(text, path), path))


def _outputs(case: CaseFile) -> Iterator[Tensor]:
    """Inputs are left out: they have no golden, and `read_kernel_cases` lists them."""
    outputs = [parameter for parameter in case.parameters if parameter.param_type == "output"]
    if not outputs:
        raise DumpError(f"{case.path} declares no output, so there is nothing to compare. Add one to param_desc.")
    files = CaseFiles(case)
    counts, operands = Counter(output.case for output in outputs), _operand_files(case)
    for position, output in enumerate(outputs):
        extra = {"blockdim": case.settings["blockdim"], "upstream": [], "operand_files": operands[output.case]}
        if counts[output.case] == 1:
            extra |= {"alias": SOLE_GOLDEN, "alias_rule": "as the golden of the case's only output"}
        path = files.path_of(output) or ""
        yield Tensor(
            output.name,
            "output",
            0,
            Form(output.dtype or "", output.shape),
            path,
            when=(position,),
            op_type=case.settings["kernel_name"],
            scope=output.case,
            error=file_fault(output, path),
            note="; ".join(case.surprises[:3]),
            extra=extra,
        )


def _operand_files(case: CaseFile) -> dict[str, str]:
    """For each case, the names of its inputs and of the files that it reads, joined by "/". They are no goldens."""
    names: dict[str, set[str]] = {parameter.case: set() for parameter in case.parameters}
    for parameter in case.parameters:
        if parameter.param_type != "output" and parameter.path:
            names[parameter.case] |= {parameter.name, os.path.splitext(os.path.basename(parameter.path))[0]}
    return {name: "/".join(sorted(filter(None, stems))) for name, stems in names.items()}
