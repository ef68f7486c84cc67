"""Rows for the files that look like tensors and that no source took, so that none is passed over in silence."""

import os
import re
from collections.abc import Container, Iterator

from msacc_nb.containers import atb, npy
from msacc_nb.containers.pt import is_pt
from msacc_nb.core import Form
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.places import place_of
from msacc_nb.tables import Tensor

RAW_SUFFIXES = (".bin", ".raw")

_TELLING_NAME = re.compile(
    r"\.(np[yz]|pth?|ckpt|safetensors|bin|raw|data?|t?dump|tensor|pb|quant|h5|hdf5|pkl|pickle|mat|gguf|[0-9]{13,})\b",
    re.IGNORECASE,
)
_TEXT = re.compile(rb"[\t\n\r -~\x80-\xff]+")
# A GE dump, a safetensors file and an npz.
_OTHER_MAGIC = re.compile(rb'.{3}\x00{5}\n\x03[12]\.0|.{4}\x00{4}\{"|PK\x03\x04.{26}.{1,200}?\.npy', re.DOTALL)


def find_strays(folder: Folder, ops: Container[str]) -> Iterator[Tensor]:
    """`ops` are those of the folder's tensors."""
    for name in folder.files:
        path, head = folder.join(name), folder.head(name)
        has_magic = head.startswith((npy.MAGIC, atb.MAGIC)) or _OTHER_MAGIC.match(head) or is_pt(head)
        if not (has_magic or (_TELLING_NAME.search(name) and not _is_text(head))):
            continue
        tensor = Tensor(name, "output", 0, None, path, file_safe=True)
        tensor.scope, tensor.step, tensor.rank = place_of(folder, from_device=True)
        stem, suffix = os.path.splitext(name)
        if suffix.lower() in RAW_SUFFIXES and head and stem not in ops:
            tensor.op, tensor.form = stem, Form("", (os.path.getsize(path),))
            why = f"{path} does not say what it holds. To compare it, describe it with read_raw()"
        else:
            why = tensor.error = f"{path} has no name or format that is read. To compare it, save it as NAME.npy."
        yield as_stray(tensor, why)


def _is_text(head: bytes) -> bool:
    return bool(_TEXT.fullmatch(head)) and "\ufffd" not in head.decode(errors="replace")[:-1]


def as_stray(tensor: Tensor, why: str) -> Tensor:
    """It is compared only if the other side has a tensor of its name. Otherwise it is listed, and fails no check."""
    tensor.extra = {**(tensor.extra or {}), "stray": why}
    return tensor
