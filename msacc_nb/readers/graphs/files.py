"""A graph file of any encoding, as `Op` records."""

import os
import re
from collections.abc import Callable
from typing import BinaryIO, TypeVar

from msacc_nb.containers import om
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.gc_pause import collection_paused
from msacc_nb.readers.common.ops import NotAGraphError, Op
from msacc_nb.readers.common.text import PathLike, opened, read_json, read_text
from msacc_nb.readers.ge.graph import ge_ops
from msacc_nb.readers.ge.graph_attributes import MAX_NESTING

MAX_PROTO_TEXT_BYTES = 128 << 20

_WHAT_TO_PASS = "Pass an .om file, the JSON that atc makes of it, a ge_proto_*_Build.txt, an .onnx or an .ir file."
_GRAPH_FIELD = re.compile(r"^\s{0,8}graph\s*:?\s*[{<]|[\"}]\s{0,8}graph\s*[{<]", re.MULTILINE)

_Result = TypeVar("_Result")


@collection_paused()
def read_ops(path: PathLike) -> list[Op]:
    """Raise NotAGraphError for a file of another kind, and DumpError for a damaged graph."""
    if os.path.isdir(os.path.expanduser(path)):
        raise DumpError(f"{path} is a folder. {_WHAT_TO_PASS}")
    try:
        ops = _parse(path)
    except DumpError:
        raise
    except RecursionError:
        raise DumpError(f"{path} nests deeper than the limit of {MAX_NESTING} levels. {_WHAT_TO_PASS}") from None
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        cause = f"an entry has no {error}" if isinstance(error, KeyError) else str(error)
        raise DumpError(f"{path} cannot be read as a graph: {cause}. Copy or convert the model again.") from None
    if not ops:
        raise NotAGraphError(f"{path} is no model graph: it lists no op. {_WHAT_TO_PASS}")
    return ops


def suffix_of(path: PathLike) -> str:
    """
    >>> suffix_of("Model.JSON.gz")
    '.json'
    """
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]


def first_bytes(path: PathLike) -> bytes:
    """The start of the file, without a byte order mark or white space."""
    return _with_file(path, lambda file: file.read(4096)).removeprefix(b"\xef\xbb\xbf").lstrip()


def _parse(path: PathLike) -> list[Op]:
    # Each encoding's parser is imported when it is needed: together they take longer to load than a graph does.
    head, suffix = first_bytes(path), suffix_of(path)
    if head.startswith(om.MAGIC):
        from msacc_nb.readers.ge.graph_proto import model_from_bytes

        return ge_ops([model_from_bytes(data) for data in _with_file(path, om.read_model_defs)])
    if suffix == ".onnx":
        from msacc_nb.readers.onnx.graph import read_onnx

        return read_onnx(path)
    if suffix == ".ir":
        from msacc_nb.readers.mindspore.ir import mindspore_ops

        return mindspore_ops(path)
    if suffix in (".om", ".om2") and not head.startswith(b"{"):
        kind = "is an om2 archive, which is not supported" if head.startswith(b"PK") else "does not start with IMOD"
        raise DumpError(f"{path} {kind}. Pass the model's JSON, which `atc --mode=1` writes.")
    if head.startswith((b"{", b"[")) or suffix == ".json":
        model = read_json(path)
        return ge_ops([model]) if isinstance(model, dict) else []
    from msacc_nb.readers.ge.graph_proto import model_from_text

    text = "" if b"\0" in head[2:] and suffix != ".txt" else read_text(path, MAX_PROTO_TEXT_BYTES)
    return ge_ops([model_from_text(text)]) if _GRAPH_FIELD.search(text) else []


def _with_file(path: PathLike, read: Callable[[BinaryIO], _Result]) -> _Result:
    with opened(path) as file:
        return read(file)
