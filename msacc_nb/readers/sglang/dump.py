"""SGLang's two dumpers: a file for each tensor with its tags in the name, and a file for each forward pass."""

import re
from collections.abc import Iterator
from functools import partial

from msacc_nb.containers.member import Member
from msacc_nb.containers.pt import read_pt_members
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.members import member_tensor, members_of
from msacc_nb.readers.common.places import place_of
from msacc_nb.readers.msprobe.names import slot_of
from msacc_nb.tables import Tensor

LOOKS_FOR = "SGLang dumps: step=0___rank=0___dump_index=1___name=NAME.pt, or TP0_PP0_Rank0_pid1/Pass00000.pt"

_BETWEEN_TAGS = re.compile(r"___(?=[A-Za-z](?:[^\W_]|_(?!__))*=)")  # a value may hold three underscores too
_PASS = re.compile(r"Pass([0-9]{5,9})\.pt")
_HOOKED = re.compile(r"non_intrusive__(.+)\.(?:inputs\.(.+)|output(?:\.(.+))?)", re.DOTALL)
_RANKS_IN_GROUPS = ("pp_rank", "tp_rank", "cp_rank", "ep_rank", "etp_rank")

_read_value = partial(read_pt_members, before_key="meta")


def read(folder: Folder) -> Iterator[Tensor]:
    names = [name for name in folder.files if name.endswith(".pt") and ("name=" in name or name.startswith("Pass"))]
    if not names:
        return
    scope, step, rank = place_of(folder)
    taken = []
    place: tuple[int | None, int | None]
    for name in names:
        tags = dict(part.partition("=")[::2] for part in _BETWEEN_TAGS.split(name[:-3]))
        if match := _PASS.fullmatch(name):
            place, found = (int(match[1]), rank), _whole_pass(folder.join(name))
        elif "name" in tags:
            place = _number(tags, "step", _number(tags, "forward_pass_id", step)), _number(tags, "rank", rank)
            found = _tagged(folder, folder.join(name), tags)
        else:
            continue
        taken.append(name)
        for tensor in found if folder.selection.has_place(*place) else ():
            tensor.scope, (tensor.step, tensor.rank) = scope, place
            yield tensor
    folder.take(taken)


def _number(tags: dict[str, str], key: str, default: int | None) -> int | None:
    """It takes the tag out, if that is a number."""
    value = tags.get(key, "")
    return int(tags.pop(key)) if value.isdecimal() and len(value) < 19 else default


def _tagged(folder: Folder, path: str, tags: dict[str, str]) -> Iterator[Tensor]:
    """The counter gives the order and is no part of the name, since one more dump call shifts all that follow."""
    counter, name, io, key = _number(tags, "dump_index", None), tags.pop("name"), "output", ""
    for tag in _RANKS_IN_GROUPS:
        tags.pop(tag, None)
    if tags.get("recompute_status") != "recompute":
        tags.pop("recompute_status", None)
    if hooked := _HOOKED.fullmatch(name):
        name, io, key = hooked[1], "input" if hooked[2] else "output", hooked[2] or hooked[3] or ""
        tags.pop("layer_id", None)  # the module's path has it
    op = "___".join([name, *(f"{tag}={value}" for tag, value in sorted(tags.items()))]) if tags else name
    if not folder.selection.has_op(op):
        return
    for member in members_of(path, _read_value):
        within = ".".join(map(str, member.keys[member.keys[:1] == ("value",) :]))
        if member.keys[:1] != ("meta",):
            leaf = f"{key}.{within}".strip(".")
            tensor = member_tensor(path, member, (op, io, slot_of(leaf or "0")), (counter or 0,))
            tensor.batch = op if counter is None else ""
            if leaf and not leaf.isdigit():
                tensor.extra = {**(tensor.extra or {}), "label": leaf}
            yield tensor


def _whole_pass(path: str) -> Iterator[Tensor]:
    members = members_of(path, read_pt_members)
    positions: dict[str, int] = {}
    # The hook adds the batch's inputs when the model has finished.
    for member in sorted(members, key=lambda member: ".forward_batch_info." not in member.name):
        op, slot = _output(member)
        yield member_tensor(path, member, (op, "output", slot), (positions.setdefault(op, len(positions)),))


def _output(member: Member) -> tuple[str, int]:
    """A module that returns several tensors has a list."""
    if len(member.keys) == 2 and isinstance(member.keys[1], int):
        return str(member.keys[0]), member.keys[1]
    return member.name or "pass", 0
