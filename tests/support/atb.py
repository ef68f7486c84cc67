"""ATB dumps, as msprobe's atb_probe.cpp and bin_file.cpp write them."""

import numpy as np

DTYPES = {"float32": 0, "float16": 1, "int8": 2, "int32": 3, "int64": 9, "bool": 12, "bfloat16": 27}
HEADER = "Device and PID,Execution Count,Op Name,Op Type,Op Id,Input/Output,Index,Dtype,Format,Shape,Max,Min,Mean,Norm,"


def record(array, layout=2, dims=None, same_as=""):
    data = b"" if same_as else array.tobytes()
    lines = [
        *("$Version=1.0", f"$Object.Count={int(not same_as)}", f"$Object.Length={len(data)}"),
        *(f"format={layout}", f"dtype={DTYPES[array.dtype.name]}", f"dims={','.join(map(str, dims or array.shape))}"),
        *(f"data={same_as}" if same_as else f"$Object.data=0,{len(data)}", "$End=1", ""),
    ]
    return "\n".join(lines).encode() + data


def write_tensor(round_folder, op, io, slot, array, **options):
    path = round_folder / op / ("before" if io == "input" else "after") / f"{io.removesuffix('put')}tensor{slot}.bin"
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        file.write(record(array, **options))
    return path


def write_statistics(round_folder, tensors, *, with_figures=True):
    """`tensors` are (op, io, slot, array)."""
    lines = [HEADER + "Tensor Path"]
    for op, io, slot, array in tensors:
        ids, names = zip(*(part.split("_", 1) for part in op.split("/")), strict=True)
        x = array.astype(float)
        figures = [f"{f:f}" if with_figures else "N/A" for f in (x.max(), x.min(), x.mean(), np.linalg.norm(x))]
        dtype = {"float32": "float", "bfloat16": "bf16"}.get(array.dtype.name, array.dtype.name)
        place = [round_folder.parent.name, round_folder.name, "/".join(names), names[-1], "_".join(ids), io, str(slot)]
        path = "N/A" if with_figures else f"/out/{op}/{io}.bin"
        lines.append(",".join([*place, dtype, "nd", "x".join(map(str, array.shape)), *figures, path]))
    round_folder.mkdir(parents=True, exist_ok=True)
    (round_folder / "statistic.csv").write_text("\n".join(lines) + "\n")
    return round_folder / "statistic.csv"
