"""Find a case's files, which it names from the launcher's working directory or by another machine's paths."""

import os
from collections.abc import Iterator
from pathlib import PurePosixPath

from msacc_nb.readers.msopprof.validation import CaseFile, Parameter

SOLE_GOLDEN = "golden.bin"
"""What Huawei's scripts call the golden of a case with one output. It is the alias of both."""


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
