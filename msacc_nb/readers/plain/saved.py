"""Files that people save by hand, each with one tensor or many: PyTorch's, safetensors and .npz."""

import os
import re
from collections.abc import Iterator

from msacc_nb.containers.member import Member
from msacc_nb.containers.npz import read_npz_members
from msacc_nb.containers.pt import is_pt, read_pt_members
from msacc_nb.containers.safetensors import read_safetensors_members
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.members import member_tensor, members_of
from msacc_nb.readers.common.places import place_of
from msacc_nb.readers.common.text import read_json
from msacc_nb.tables import Tensor, grouped, split_tensor_name

LOOKS_FOR = "Saved tensors: NAME.pt, NAME.pth, NAME.safetensors or NAME.npz, or a sharded checkpoint with its index"

_READERS = {
    "pt": read_pt_members,
    "pth": read_pt_members,
    "npz": read_npz_members,
    "safetensors": read_safetensors_members,
}
_INDEX_SUFFIXES = (".safetensors.index.json", ".bin.index.json")
_LEFT_OVER = re.compile(r"\.(pth?|bin|ckpt)[^a-z0-9]", re.IGNORECASE)  # such as x.pt.bak
_SHARD = re.compile(r"-[0-9]+-of-[0-9]+\.\w+$")


def read(folder: Folder) -> Iterator[Tensor]:
    indexes = [name for name in folder.files if name.lower().endswith(_INDEX_SUFFIXES)]
    formats = {name: kind for name in folder.files if (kind := _format(folder, name))}
    if not (formats or indexes):
        return
    folder.take([*formats, *indexes])
    scope, step, rank = place_of(folder)
    if not folder.selection.has_place(step, rank):
        return
    listed: dict[str, list[str]] = {}
    for index in indexes:
        listed |= _read_index(folder.join(index))
    # A repository often has the index of another format, whose shards were not downloaded.
    kept = {_suffix(name) for name in listed if folder.given_file or name in formats or not formats}
    listed = {name: keys for name, keys in listed.items() if _suffix(name) in kept}
    formats |= {name: _suffix(name) if _suffix(name) in _READERS else "pt" for name in listed}
    files = {name: members_of(folder.join(name), _READERS[kind]) for name, kind in formats.items()}
    for name, keys in listed.items():
        files[name] = _as_listed(folder.join(name), files[name], keys)
    by_keys = {name for name in files if name in listed or _SHARD.search(name)}
    for reader in set(_READERS.values()):
        names = (name for name in files.keys() - by_keys if _READERS[formats[name]] is reader)
        alike = {name: files[name] for name in names if any(member.is_tensor for member in files[name])}
        if len(alike) == 1 or (reader is not read_pt_members and _share_out_one_set(alike)):
            by_keys.update(alike)
    for name, members in files.items():
        has_suffix = folder.given_file or _suffix(name) in (*_READERS, "bin", "ckpt")  # not so `layer0.output`
        stem = os.path.splitext(name)[0] if has_suffix else name
        for tensor in _tensors(folder.join(name), stem, members, formats[name], by_keys=name in by_keys):
            tensor.scope, tensor.step, tensor.rank = scope, step, rank
            yield tensor


def _suffix(name: str) -> str:
    return name.rpartition(".")[2].lower()


def _format(folder: Folder, name: str) -> str:
    if (suffix := _suffix(name)) in _READERS:
        return suffix
    return "pt" if (folder.given_file or not _LEFT_OVER.search(name)) and is_pt(folder.head(name)) else ""


def _read_index(path: str) -> dict[str, list[str]]:
    """The tensors of each shard."""
    index = read_json(path)
    weights = index.get("weight_map") if isinstance(index, dict) else None
    if not (isinstance(weights, dict) and all(isinstance(name, str) and "\0" not in name for name in weights.values())):
        raise DumpError(f"{path} is damaged: it has no `weight_map` of tensors and files. Copy it again, or remove it.")
    return grouped((os.path.basename(name), key) for key, name in weights.items())


def _as_listed(path: str, members: list[Member], keys: list[str]) -> list[Member]:
    """With a member for each tensor that the shard should have, and lacks."""
    is_unreadable = not members[0].keys
    error = members[0].error or f"{path} lacks this tensor, which its index lists. Copy the checkpoint again."
    found = {member.name for member in members}
    return [*members[is_unreadable:], *(Member((key,), None, error=error) for key in keys if key not in found)]


def _share_out_one_set(files: dict[str, list[Member]]) -> bool:
    names = [member.name for members in files.values() for member in members if member.keys]
    return len(set(names)) == len(names)


def _tensors(path: str, stem: str, members: list[Member], kind: str, *, by_keys: bool) -> Iterator[Tensor]:
    is_sorted = kind == "safetensors" and len(members) > 1
    is_model = is_sorted or "model" in stem  # a dict of gradients has the same keys
    is_checkpoint = is_model and 2 * sum(m.name.endswith(("weight", "bias")) for m in members) > len(members)
    seen = set()
    for position, member in enumerate(members):
        key = member.name
        if len(members) == 1 and kind in ("npz", "safetensors") and (key == "arr_0" or not by_keys):
            key = ""
        name = key if key and by_keys else ".".join(filter(None, (stem, key)))
        if name in seen:
            member = Member((), None, error=f"{path} has two tensors that would both be named {key!r}. Rename one.")
        seen.add(name)
        tensor = member_tensor(path, member, split_tensor_name(name), (position,))
        tensor.file_safe, tensor.batch = not (key and by_keys), tensor.op if is_sorted else stem
        if member.keys and member.is_tensor:
            tensor.extra = {"member": member.name}
        if is_checkpoint:
            tensor.op_type = "Parameter"
        yield tensor
