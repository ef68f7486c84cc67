"""Give each op output a name and a place that mean the same values in every pass.

Tiling gives tiles new ids but keeps their buffer's. Later passes keep the tiles' ids and change the buffers'.
So the name has the tile's id, and the alias, which is tried second, has the buffer's.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from msacc_nb.core import Shape
from msacc_nb.readers.pypto.metadata import OpOutput
from msacc_nb.tables import tensor_name

_WRITERS = ("ASSEMBLE", "ASSEMBLE_SSA", "CONTRACT", "ATOMIC_RMW")
_READERS = ("VIEW", "SLICE", "COPY_IN", "L1_TO_L0A", "L1_TO_L0B")
_SAME_RESULT = {"A_MULACC_B": "A_MUL_B", **dict.fromkeys(_READERS, "VIEW")}
_FUNCTION_INPUT = re.compile(r"tensor_Incast_([0-9]+)\.data")
_MAX_WRITERS = 64


@dataclass(slots=True)
class Identity:
    op: str
    alias: str
    start: Shape | None
    """Its place in the buffer that the alias names."""
    upstream: list[str]
    is_final: bool = False
    """It writes part of a buffer that nothing in its function reads."""
    is_scratch: bool = False


def is_writer(output: OpOutput) -> bool:
    """Whether the op copies one tile into a larger buffer."""
    return output.opcode in _WRITERS or output.opcode.endswith("COPY_OUT")


def shared_leaves(outputs: list[OpOutput]) -> set[str]:
    """The functions of one pass that serve several calls. Their ids are those of just one call, which is unknown."""
    calls = {(output.leaf, output.context.function, output.call) for output in outputs if output.call}
    return {leaf for leaf, count in Counter(leaf for leaf, _, _ in calls).items() if count > 1}


def identify(outputs: list[OpOutput], prefix: str, shared: set[str]) -> list[Identity]:
    """For the outputs of one run of one function, after one pass."""
    identities: list[Identity] = []
    for output in outputs:
        name, alias, start = _keys(output, output.leaf in shared)
        op = identities[-1].op if output.slot and identities else prefix + name
        identities.append(Identity(op, alias and prefix + alias, start, []))
    _drop_overwritten(outputs, identities)
    _link(outputs, identities)
    return identities


def _keys(output: OpOutput, is_shared: bool) -> tuple[str, str, Shape | None]:
    if is_writer(output):
        buffer, start = output.call_buffer or output.buffer, output.copy_start
        place = f"[{','.join(map(str, start))}]" if start and any(start) else ""
        return f"{output.opcode}_{buffer}{place}", f"written to {buffer}", start
    name = f"{output.opcode}_{output.magic}" + (f"@{output.call}" if is_shared else "")
    if source := _input_read(output):
        return name, f"read from {source}", output.copy_start
    kind = _SAME_RESULT.get(output.opcode, output.opcode)
    return name, "" if is_shared else f"{kind} {output.slot} in {output.buffer}", output.start


def _input_read(output: OpOutput) -> str:
    """The buffer, if the op reads a part of one that its function was given."""
    given = _FUNCTION_INPUT.fullmatch(output.inputs[0]) if output.opcode in _READERS and output.inputs else None
    return (output.call_buffer if output.call else given[1]) if given else ""


def _drop_overwritten(outputs: list[OpOutput], identities: list[Identity]) -> None:
    """A place that is computed twice holds a partial sum, or is reused, so its buffer says nothing of its values."""
    places = [
        (output.buffer, identity.start, output.call) if not (is_writer(output) or _input_read(output)) else None
        for output, identity in zip(outputs, identities, strict=True)
    ]
    counts = Counter(places)
    for place, identity in zip(places, identities, strict=True):
        if place and counts[place] > 1:
            identity.alias = ""
    # Of several copies into one place, as in an atomic add, only the last holds the result.
    seen: set[str] = set()
    for output, identity in zip(reversed(outputs), reversed(identities), strict=True):
        if is_writer(output):
            if identity.op in seen:
                identity.op, identity.alias = f"{identity.op}~{len(seen)}@{output.pass_name}", ""
            seen.add(identity.op)


def _link(outputs: list[OpOutput], identities: list[Identity]) -> None:
    names = [
        tensor_name(identity.op, "output", output.slot) for output, identity in zip(outputs, identities, strict=True)
    ]
    row_of_file: dict[str, int] = {}
    writers: dict[str, dict[Shape | None, int]] = {}
    read_rows: set[int] = set()
    read_buffers: set[str] = set()

    def sources(output: OpOutput) -> Iterator[int]:
        for file in output.inputs:
            row = row_of_file.get(file)
            if row is not None and not is_writer(outputs[row]):
                yield row
                continue
            # A row names only the last copy into a buffer that it reads.
            buffer = _input_read(output) if row is None else outputs[row].call_buffer or outputs[row].buffer
            read_buffers.add(buffer)
            tiles = writers.get(buffer, {})
            if output.copy_start in tiles and outputs[tiles[output.copy_start]].input_shape == output.shape:
                yield tiles[output.copy_start]
            else:
                yield from islice(tiles.values(), _MAX_WRITERS)

    for row, (output, identity) in enumerate(zip(outputs, identities, strict=True)):
        feeding = list(sources(output))
        read_rows.update(feeding)
        identity.upstream = [names[source] for source in feeding]
        row_of_file[output.file] = row
        if is_writer(output):
            writers.setdefault(output.call_buffer or output.buffer, {})[output.copy_start] = row
    for row, (output, identity) in enumerate(zip(outputs, identities, strict=True)):
        identity.is_final = is_writer(output) and (output.call_buffer or output.buffer) not in read_buffers
        identity.is_scratch = output.slot > 0 and row not in read_rows
