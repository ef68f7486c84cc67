"""Files written by `torch.save`: a tensor, or dicts and lists of them."""

import os
from collections.abc import Iterator

from msacc_nb.containers.pt import is_pt, read_pt_tensors
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.folder import Folder
from msacc_nb.readers.places import place_of
from msacc_nb.tables.names import natural_key, split_tensor_name
from msacc_nb.tables.tensors import Tensor

LOOKS_FOR = "PyTorch files: NAME.pt or NAME.pth, holding a tensor or a dict or list of them"


def read(folder: Folder) -> Iterator[Tensor]:
    names = [name for name in folder.files if name.lower().endswith((".pt", ".pth"))]
    if folder.given_file and not names:  # such as pytorch_model.bin, or last.ckpt
        names = [name for name in folder.files if is_pt(folder.join(name))]
    if not names:
        return
    folder.take(names)
    scope, step, rank = place_of(folder)
    if not folder.selection.has_place(step, rank):
        return
    # Nothing records when a file was written, so its name has to give the order.
    for position, name in enumerate(sorted(names, key=natural_key)):
        for tensor in _tensors(folder.join(name), os.path.splitext(name)[0], is_alone=len(names) == 1):
            tensor.scope, tensor.step, tensor.rank, tensor.when = scope, step, rank, (position, *tensor.when)
            yield tensor


def _tensors(path: str, stem: str, *, is_alone: bool) -> Iterator[Tensor]:
    """A lone file's keys name its tensors, as a dict's do. Among several files, they follow the file's name."""
    try:
        headers = read_pt_tensors(path)
    except (DumpError, OSError) as error:
        yield Tensor(stem, "output", 0, None, path, when=(0,), file_safe=True, error=explain(path, error))
        return
    for position, (key, (form, offset)) in enumerate(headers.items()):
        name = key if key and is_alone else ".".join(filter(None, (stem, key)))
        yield Tensor(*split_tensor_name(name), form, path, offset, (position,), file_safe=not (key and is_alone))
