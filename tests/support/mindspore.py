"""Writers of MindSpore graph-mode dumps."""

import re

import numpy as np

START = 1_760_000_000_000_000
COLUMNS = "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape"


def write_tensor(folder, op, array, io="output", slot=0, time=0, tail=None, op_type=None):
    """`tail` is what follows the slot in the name."""
    array = np.asarray(array)
    folder.mkdir(parents=True, exist_ok=True)
    op_type = op_type or (op.rpartition("/")[2].rpartition("-op")[0] or "Parameter")
    tail = f".DefaultFormat.{array.dtype.name.capitalize()}.npy" if tail is None else tail
    path = folder / f"{op_type}.{re.sub('[./]', '_', op)}.0.0.{START + time}.{io}.{slot}{tail}"
    if tail.endswith(".npy"):
        np.save(path, array)
    else:
        path.write_bytes(array.tobytes())
    return path


def write_ir(rank, nodes, parameters=(), number=0):
    """`nodes` are (call, full name, output types), and `parameters` whole lines."""
    lines = [*parameters, "subgraph @kernel_graph0() {"]
    for position, (call, name, types) in enumerate(nodes):
        lines += [f"  %{position}(x) = {call}", f"      : () -> ({types})", f"      # Fullname with scope: ({name})"]
    (rank / "graphs").mkdir(parents=True, exist_ok=True)
    path = rank / "graphs" / f"ms_output_trace_code_graph_{number}.ir"
    path.write_text("\n".join([*lines, f"  Return(%{len(nodes) - 1})", "}", ""]))
    return path


def write_statistics(folder, rows, columns="Max Value,Min Value,L2Norm Value"):
    """`rows` are (op, dtype, shape cell, further cells), each for an output 0."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = [
        f'Op,{op},0,0,{START + time},output,0,0,{dtype},"{shape}",{cells},'
        for time, (op, dtype, shape, cells) in enumerate(rows)
    ]
    (folder / "statistic.csv").write_text("\n".join([f"{COLUMNS},{columns}", *lines, ""]))
    return folder
