"""msprobe's names for calls and their leaves, and the `Tensor` that each leaf's name stands for."""

import json
import re
import zlib
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple, cast

from msacc_nb.core import Form
from msacc_nb.readers.common.recorded import users_line
from msacc_nb.tables import Tensor

_MODULE = r"(?:Module|Cell)\..+?\.(?:(?:for|back)ward|parameters_grad)(?:\.[0-9]+)?"
_API = r"[A-Za-z]\w*\..+?\.[0-9]+\.(?:for|back)ward"
_LEAF = re.compile(rf"({_MODULE}|{_API})\.(input|output|kwargs|parameters)(?:\.(.+))?", re.DOTALL)
_GRADIENT = re.compile(r"((?:Module|Cell)\..+?\.parameters_grad(?:\.[0-9]+(?=\.))?)\.(.+)", re.DOTALL)
_SAVED = re.compile(r"(.+?\.[0-9]+\.debug)(?:\.(.+))?", re.DOTALL)
_UNDERSCORED = re.compile(r"([A-Za-z]+_.+_[0-9]+_(?:for|back)ward)_(input|output)(?:\.(.+))?", re.DOTALL)
_CALL = re.compile(r"([A-Za-z]+)[._](.+?)(?:[._][0-9]+)?[._](forward|backward|parameters_grad)(?:\.[0-9]+)?", re.DOTALL)
_POSITION = re.compile(r"([0-9]{1,2})(?:\.([0-9]{1,3}))?(?:\.0)*")

ACL_GRAPH = "aclgraph"
"""The `dumper` of the rows that `AclGraphDumper` wrote."""
MINDSPORE = "mindspore"
"""That of MindSpore's tensors."""

_FIXED_SLOTS = {"weight": 100, "bias": 101}

_CONVOLUTION = "weight bias stride padding dilation groups"
_SIGNATURES = {
    "batch_norm": "running_mean running_var weight bias training momentum epsilon",
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _CONVOLUTION),
    "dropout": "p training inplace",
    "embedding": "weight padding_idx max_norm norm_type",
    "group_norm": "num_groups weight bias epsilon",
    "layer_norm": "normalized_shape weight bias epsilon",
    "leaky_relu": "negative_slope inplace",
    "linear": "weight bias",
    **dict.fromkeys(("softmax", "log_softmax"), "dim"),
    "rms_norm": "normalized_shape weight epsilon",
}
"""The arguments of torch.nn.functional's common calls, after the first."""
_RANDOM_STATE = {
    **{(f"npu_fusion_attention{form}", "output"): ("4", "5") for form in ("", "_v2", "_v3")},
    **{(f"npu_fusion_attention_grad{form}", "input"): ("seed", "offset") for form in ("", "_v2", "_v3")},
}
_BUFFERS = {
    **dict.fromkeys(("recv", "irecv", "scatter", "broadcast"), ("0", "tensor")),
    **dict.fromkeys(("all_gather_into_tensor", "_all_gather_base"), ("0", "output_tensor")),
    **dict.fromkeys(("reduce_scatter", "reduce_scatter_tensor", "_reduce_scatter_base"), ("0", "output")),
    "all_gather": ("0", "tensor_list"),
    "gather": ("1", "gather_list"),
    "all_to_all": ("0", "output_tensor_list"),
    "all_to_all_single": ("0", "output"),
    "batch_isend_irecv": ("0", "p2p_op_list"),
}
"""The argument that each of torch.distributed's calls may fill, by position and by keyword."""
_FRAME = re.compile(r"File (.{1,4096}?), line ([0-9]+), in [^,]*, \n(.*)", re.DOTALL)
_SCALARS = {bool: Form("bool", ()), int: Form("int64", ()), float: Form("float64", ())}


class Call(NamedTuple):
    name: str
    family: str
    """Functional, Tensor, Module, ..."""
    op_type: str
    direction: str
    """forward, backward or parameters_grad."""

    @property
    def is_module(self) -> bool:
        return self.family in ("Module", "Cell")

    @property
    def module_path(self) -> str:
        """Such as "layers.0.", so that a module's begins the paths of those inside it. The model's own is empty."""
        path = self.name.rpartition(f"{self.op_type}.{self.direction}")[0].partition(".")[2]
        return "" if path == "__root__." else path

    @property
    def forward(self) -> str:
        """The name of the call whose gradient this is."""
        before, _, after = self.name.rpartition(self.direction)
        return f"{before}forward{after or ('.0' if self.is_module else '')}"

    @property
    def backward(self) -> str:
        return "backward".join(self.forward.rsplit("forward", 1))


class Leaf(NamedTuple):
    """A tensor or scalar's place in a call."""

    call: str
    group: str
    """input, kwargs, parameters, output, or "" for a parameter's gradient or a value that the user saved."""
    key: str
    """Indexes and names, joined by dots."""

    @property
    def io(self) -> str:
        return "output" if self.group in ("output", "") else "input"

    @property
    def name(self) -> str:
        """As msprobe's results spell it."""
        return ".".join(filter(None, (self.call, "input" if self.group == "kwargs" else self.group, self.key)))


@lru_cache(maxsize=1 << 14)
def parse_call(name: str) -> Call:
    """
    >>> parse_call("Module.layers.0.LayerNorm.backward.2")[1:], parse_call("Functional.layer_norm.0.forward")[1:]
    (('Module', 'LayerNorm', 'backward'), ('Functional', 'layer_norm', 'forward'))
    """
    match = _CALL.fullmatch(name)
    if not match or name.endswith(".debug"):
        return Call(name, "", "", "forward")
    family, path, direction = match.groups()
    has_overload = family in ("Aten", "NPU")
    return Call(name, family, path.partition(".")[0] if has_overload else path.rpartition(".")[2], direction)


def parse_leaf(name: str) -> Leaf | None:
    """From a result's row, or a file's name without its suffix.

    >>> parse_leaf("Torch.sum.0.forward.kwargs.dim.0")
    Leaf(call='Torch.sum.0.forward', group='kwargs', key='dim.0')
    """
    if ".parameters_grad." in name and (match := _GRADIENT.fullmatch(name)):
        return Leaf(match[1], "", match[2])
    if ".debug" in name and not _LEAF.fullmatch(name) and (match := _SAVED.fullmatch(name)):
        return Leaf(match[1], "", match[2] or "0")
    match = _LEAF.fullmatch(name) or _UNDERSCORED.fullmatch(name)
    return Leaf(match[1], match[2], match[3] or "0") if match else None


@lru_cache(maxsize=4096)
def slot_of(key: str) -> int:
    """It depends on the key alone, so that an argument which only one run passes shifts no other.

    >>> [slot_of(key) for key in ("4", "1.0", "1.2", "weight", "bias", "attention_mask")]
    [4, 1, 2002, 100, 101, 585249]
    """
    if match := _POSITION.fullmatch(key):
        position, item = int(match[1]), int(match[2] or 0)
        return 1000 * (position + 1) + item if item else position
    return _FIXED_SLOTS.get(key) or 200_000 + zlib.crc32(key.encode(errors="replace")) % 800_000


@lru_cache(maxsize=4096)
def label_of(family: str, op_type: str, group: str, key: str) -> str | None:
    """The argument's name, where it is known."""
    position, dot, rest = key.partition(".")
    if not (position.isascii() and position.isdigit()):
        return "epsilon" if key == "eps" else key
    if group != "input" or family not in ("Functional", "MintFunctional"):
        return key if rest else None
    names = dict(enumerate(_SIGNATURES.get(op_type, "").split(), 1))
    return names[int(position[:9])] + dot + rest if int(position[:9]) in names else key if rest else None


def caveat_of(call: Call, leaf: Leaf) -> str | None:
    """Why this leaf may differ between two healthy runs."""
    if call.direction != "forward":
        return None
    if leaf.key in _RANDOM_STATE.get((call.op_type, leaf.io), ()):
        return "this is the state of dropout's random generator, and no result"
    if leaf.io == "output":
        is_blank = call.op_type.startswith(("empty", "new_empty")) and not call.is_module
        return f"{call.op_type} returns uninitialised memory" if is_blank else None
    first = leaf.key.partition(".")[0]
    is_buffer = call.family.endswith("Distributed") and first in _BUFFERS.get(call.op_type, ())
    if is_buffer or (first == "out" and not call.is_module):
        return f"this is the buffer that {call.op_type} is about to fill"
    return None


def leaf_tensor(call: Call, leaf: Leaf, position: int) -> Tensor:
    """What the names alone say. `position` is the call's, in order of completion."""
    extra = {
        "msprobe_name": leaf.name,
        "direction": call.direction,
        "label": label_of(call.family if call.direction == "forward" else "", call.op_type, leaf.group, leaf.key),
    }
    if caveat := caveat_of(call, leaf):
        extra["caveat"] = caveat
    return Tensor(call.name, leaf.io, slot_of(leaf.key), None, when=(position,), op_type=call.op_type, extra=extra)


def is_scalar(value: object) -> bool:
    return type(value) in _SCALARS and (type(value) is not int or abs(value) < 1 << 64)


def scalar_columns(value: bool | int | float) -> tuple[Form, dict[str, Any]]:
    """A Python number that a call took or gave."""
    number = float(value)
    figures = {"min": number, "max": number, "mean": number, "nan_count": float(number != number)}
    return _SCALARS[type(value)], {"value": json.dumps(value), **figures}


def source_of(frames: Iterable[str]) -> str:
    """The user's own line, from msprobe's frames."""
    matches = filter(None, map(_FRAME.fullmatch, frames))
    return users_line((match[1], match[2], match[3]) for match in matches)


def add_columns(tensor: Tensor, columns: dict[str, Any]) -> None:
    """In place: `leaf_tensor` gives each tensor a dict of its own."""
    cast(dict[str, Any], tensor.extra).update(columns)
