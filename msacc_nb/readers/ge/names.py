"""The name of a GE dump file, which overflow records and MindSpore's asynchronous dumps share."""

import re
from typing import NamedTuple

_ID = "([0-9]{1,20})"
_NAME = re.compile(
    rf"([^.]+)\.([^.]+)\.{_ID}(?:\.{_ID})?\.{_ID}(?:\.{_ID}\.{_ID}\.{_ID}\.{_ID})?(\.[^0-9].*)?", re.DOTALL
)
# The writer for captured graphs counts its files, and leaves an op's name as it is, dots and all.
_CAPTURED = re.compile(
    rf"([^.]+)\.([^.]+|.+(?=(?:\.[0-9]+){{3}}\.[0-9]{{13}}))\.{_ID}\.{_ID}\.{_ID}\.{_ID}"
    rf"(?:\.FFTSPLUS\.{_ID}\.{_ID}\.[0-9]+)?(\.[^0-9].*)?",
    re.DOTALL,
)
_SLICE = re.compile(r"_lxslice([0-9]{1,9})")
_SUBGRAPH = re.compile(r".*sgt_graph_[0-9]+[_/]", re.DOTALL)

FFTS_TASK = 4


class DumpName(NamedTuple):
    """`type.name.task[.stream].time[.task_type.context.thread.device]`, and whatever follows it.

    Under graph capture, it is `type.name.number.task.stream.time[.FFTSPLUS.context.thread.device]`.
    """

    op_type: str
    op: str
    task: int
    stream: int | None
    time: int
    task_type: int | None
    context: int | None
    thread: int | None
    number: int | None
    suffix: str

    @property
    def is_overflow_record(self) -> bool:
        return self.op_type.lower() == "opdebug"


def parse_dump_name(name: str) -> DumpName | None:
    """
    >>> parse_dump_name("Conv2D.conv1.7.1760000000000000.output.0.npy")[:5]
    ('Conv2D', 'conv1', 7, None, 1760000000000000)
    """
    match = _NAME.fullmatch(name)
    if not match or (match[9] and len(match[9]) > 12) or ".FFTSPLUS." in name:
        return _captured(name)
    op_type, op, task, stream, time, task_type, context, thread, _, suffix = match.groups()
    ffts: tuple[int | None, int | None, int | None] = (None, None, None)
    if task_type:
        ffts = int(task_type), int(context), int(thread)
    return DumpName(op_type, op, int(task), int(stream) if stream else None, int(time), *ffts, None, suffix or "")


def _captured(name: str) -> DumpName | None:
    """
    >>> _captured("Add.h.0.add.12.7.2.1760000000000000.FFTSPLUS.1.3.0")[:5]
    ('Add', 'h.0.add', 7, 2, 1760000000000000)
    """
    match = _CAPTURED.fullmatch(name)
    if not match:
        return None
    number, task, stream, time = map(int, match.group(3, 4, 5, 6))
    context, thread = (int(text) if text else None for text in match.group(7, 8))
    # Its header does not say how FFTS+ cut the op, so each file stands alone.
    return DumpName(match[1], match[2], task, stream, time, None, context, thread, number, match[9] or "")


def unsliced(op: str) -> str:
    """The name of the op that FFTS+ cut into this one.

    >>> unsliced("conv1_lxslice10"), unsliced("partition0_sgt_graph_0/conv1")
    ('conv1', 'conv1')
    """
    return _SUBGRAPH.sub("", _SLICE.sub("", op)) if "_lxslice" in op or "sgt_graph_" in op else op


def slice_number(op: str) -> int | None:
    match = _SLICE.search(op)
    return int(match[1]) if match else None
