"""Write a PyPTO verification of out = 2 * x, in the names of 0.2 or of later versions.

It follows real 0.2 runs: a copy's file holds its whole buffer as written so far, and inside a function
that serves several calls it holds the buffer's first corner, which is also all that PyPTO then checks.
"""

import csv
import json

import numpy as np

OUTPUT = "output_20260101_120000_000001_42_00000000"
PASSES = ["tensor_graph", "Pass_04_ExpandFunction", "Pass_26_InferDynShape", "Pass_28_InferParamIndex"]
X = np.arange(1, 65, dtype="float16").reshape(4, 16)

_METADATA = {
    "passName": "PHASE_NAME",
    "verifyType": "PATH_FUNC:func_magicname",
    "loopInfo": "LOOP_INFO",
    "funcID": "FUNC:funcmagic",
    "callopMagic": "ROOT_CALL:opmagic",
    "callopRawMagic": "ROOT_CALL:rawmagic",
    "opCode": ":opcode",
    "rawTensorMagic": ":rawmagic",
    "tensorMagic": ":magic",
    "offset": "OP_ATTR_SYM_OFFSET",
    "tensorOffset": ":offset",
    "inputValidShape": "INPUT:validshape",
    "inputTensors": "INPUT:FILENAMES",
    "outputValidShape": ":validshape",
    "rawShape": ":rawshape",
    "outputDtype": ":datatype",
    "outputTensor": "FILENAME",
    "ioflag": "OP_IO_FLAG",
}
_BRIEF = {
    "passName": "B>PHASE_NAME",
    "verifyType": "PATH_FUNC:func_magicname",
    "loopInfo": "LOOP_INFO",
    "ioflag": "IO_FLAG",
    "outputShape": ":shape",
    "outputValidShape": ":validshape",
    "outputDtype": ":datatype",
    "outputTensor": "B>FILENAME",
    "goldenTensor": "A>FILENAME",
    "verifyResult": "AB>RESULT",
}


class _Writer:
    def __init__(self, folder, newer):
        self.folder, self.newer, self.ops, self.checks = folder, newer, [], []

    def begin(self, name, loop):
        self.name = name
        dtype = "FP16" if self.newer else "DT_FP16"
        self.common = {"passName": name, "verifyType": "main", "loopInfo": f"i={loop}", "outputDtype": dtype}
        self.common["ioflag"] = "o0" if self.newer else "output0"
        (self.folder / name).mkdir(parents=True, exist_ok=True)

    def save(self, stem, values):
        name = f"{stem}~{len(self.ops)}~{len(self.checks)}.data"
        values.tofile(self.folder / self.name / name)
        return name

    def op(self, opcode, buffer, magic, values, source, *, shape=None, **cells):
        file = self.save(opcode, values)
        row = {"opCode": opcode, "rawTensorMagic": buffer, "tensorMagic": magic, "outputTensor": file, "funcID": 4}
        row |= {"inputTensors": source, "outputValidShape": list(shape or values.shape), "tensorOffset": [0, 0]}
        self.ops.append(self.common | row | cells)
        return file

    def check(self, values, golden):
        wrong = abs(values - golden[:, : values.shape[1]]) > 0.01  # a NaN passes, as in 0.2
        failed = "FAIL" if self.newer else "FAILED"
        row = {"outputShape": list(golden.shape), "outputValidShape": list(values.shape)}
        row |= {"outputTensor": self.save("tensor", values), "goldenTensor": self.save("tensor~golden", golden)}
        self.checks.append(self.common | row | {"verifyResult": failed if wrong.any() else "PASS"})

    def close(self):
        old = ("verify_result_metadata.csv", "verify_result_brief.csv")
        names = ("verify_graph_data_metainfo.csv", "verify_graph_result_brief.csv") if self.newer else old
        for name, columns, rows in zip(names, (_METADATA, _BRIEF), (self.ops, self.checks), strict=True):
            with open(self.folder / name, "w", newline="") as file:
                writer = csv.writer(file)
                writer.writerow(columns.values() if self.newer else columns)
                writer.writerows([row.get(column, "") for column in columns] for row in rows)


def write_run(root, *, newer=False, broken_from=None, factor=3, loops=1):
    """From the pass `broken_from` on, the last loop's second tile is multiplied by `factor`. Returns `verify`."""
    writer = _Writer(root / "output" / OUTPUT / ("verify" if newer else "verify_20260101_120000_000002"), newer)
    for number, name in enumerate(PASSES):
        for loop in range(loops):
            writer.begin(name, loop)
            is_broken = broken_from in PASSES[: number + 1] and loop == loops - 1
            _write_function(writer, number, X + loop, factor if is_broken else 2)
    writer.close()
    rundata = root / "home" / "run" / "rundata_20260101120000"
    rundata.mkdir(parents=True)
    graphs = f"/elsewhere/output/{OUTPUT}" + "/computation_graph/PVC2_OOO" * newer
    (rundata / "rundata.json").write_text(json.dumps({"runtype": "npu", "compute_graph_path": graphs}))
    return writer.folder


def _write_function(writer, stage, x, factor):
    out, width = np.zeros_like(x), 16 if stage == 0 else 8
    for tile, first in reversed(list(enumerate(range(0, 16, width)))):
        place, part = [0, first], x[:, first : first + width]
        ids = 10 * stage if stage == 0 else 20 if stage == 3 else 20 + 10 * tile
        call = {"callopMagic": 10000 + tile, "funcID": 7} if stage == 3 else {}
        reading = {"offset": place, **call, "callopRawMagic": 1 if call else ""}
        view = writer.op(
            "VIEW" if stage < 2 else "COPY_IN", 100 + ids, ids + 1, part, "tensor_Incast_1.data", **reading
        )
        result = out[:, first : first + width] = part * (factor if first else 2)
        buffer, start = (2, place) if stage < 2 else (200 + ids, [0, 0])
        product = writer.op("MULS", buffer, ids + 2, result, view, tensorOffset=start, **call)
        saved = out[:, :width] if call and not writer.newer else out
        copy = {"offset": place, "inputValidShape": list(part.shape), **call, "callopRawMagic": 3 if call else ""}
        if writer.newer:
            copy |= {"shape": part.shape, "rawShape": list(out.shape)}
        writer.op("ASSEMBLE" if stage < 2 else "COPY_OUT", 3, 3, saved, product, **copy)
    writer.check(saved, x * 2)
