"""Every parser that the project wrote, as a fuzz target: a valid file among its neighbours, and a way to read it.

Each builder fills a folder and returns the file to mutate with the call that reads it.
"""

import json
import pickle
import struct
import warnings

import numpy as np
from safetensors.numpy import save_file

import msacc_nb as ma
from tests.support import atb, ge, kernel_case, mindspore, msprobe, overflow, pypto, tiling

X = np.arange(40, dtype="f4").reshape(1, 5, 2, 4)
TILED = ge.Dumped(tiling.nc1hwc0(X.astype("f2"), 4), "NC1HWC0", X.shape, origin="op", axes="NCHW", address=8)
TARGETS = {}


def target(builder):
    TARGETS[builder.__name__] = builder
    return builder


def attempt(path, read, data):
    """Bad input may raise DumpError, and nothing else."""
    path.write_bytes(data)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        try:
            read()
        except ma.DumpError:
            return False
    return True


def loading(dump):
    """Read the headers, and then the values that they point to, through the compiled loops."""

    def read():
        table = ma.read_dump(dump)
        for row in table.head(4).to_dict("records"):
            if isinstance(row["path"], str) and not row["error"]:
                ma.load_tensor(row)

    return read


def comparing(actual, golden, **options):
    return lambda: ma.diagnose(ma.compare(actual, golden, progress=False, **options))


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@target
def ge_dump(folder):
    return ge.write_dump(folder, "op", [TILED], [np.int32([1, 2])]), loading(folder)


@target
def ge_dump_compared(folder):
    return ge.write_dump(folder, "op", [TILED]), comparing(folder, {"op": X})


@target
def ge_old_dump(folder):
    return ge.write_dump(folder, "op", [np.float16([1, 2])], [np.int32([1])], old=True), loading(folder)


@target
def ge_nano_dump(folder):
    nested = struct.pack("<IIQ", 0, 8, 2) + struct.pack("<II", 2, 2) + b"op"
    record = struct.pack("<I6i3QI", 1, 1, 2, 0, 0, 0, 2, 0, 0, 4, len(nested)) + nested
    header = b"ZZZZ\1\0\0\0" + struct.pack("<II", 5, len(record)) + record
    return written(folder / "Op.op.1.1.1000", struct.pack("<Q", len(header)) + header + bytes(4)), loading(folder)


@target
def ge_slice(folder):
    ranges = [[[{"lower": low, "higher": low + 2}]] for low in (0, 2)]
    attr = {"threadMode": 1, "slice_instance_num": 2, "outputCutList": [[2]], "output_tensor_slice": ranges}
    names = [f"Op.op.1.1.1000.4.0.{thread}.0" for thread in (1, 0)]
    return [ge.write_dump(folder, "op", [np.float16([1, 2])], name=name, attr=attr) for name in names][-1], loading(
        folder
    )


@target
def ge_statistics(folder):
    text = "Input/Output,Index,Data Size,Data Type,Format,Shape,Max Value,Min Value,Avg Value,Nan Count\n"
    path = written(folder / "Op.op.1.1.1000.csv", text + "Output,0,160,DT_FLOAT,NCHW,1x5x2x4,39,0,19.5,0\n")
    return path, comparing(folder, {"op": X})


@target
def hashed_names(folder):
    ge.write_dump(folder, "op", [X], name="12")
    np.save(folder / "34.npy", X)
    return written(folder / "mapping.csv", "12,Op.op.1.1.1000\n34.npy,Op.b.1.1.1000.output.0.ND.npy\n"), loading(folder)


@target
def npy(folder):
    np.save(folder / "x.npy", np.float16([[1, 2]]))
    return folder / "x.npy", loading(folder)


@target
def pt_archive(folder):
    return msprobe.write_pt(folder / "x.pt", np.float32([[1, 2]])), loading(folder)


@target
def pt_pickle(folder):
    """The pickle on its own, since the archive's checksum would stop every mutation."""
    path = written(folder / "pickle", msprobe.tensor_pickle((2, 2), (1, 2)))

    def read():
        loading(msprobe.write_archive(folder / "x.pt", path.read_bytes(), bytes(16)))()

    return path, read


@target
def overflow_record(folder):
    ge.write_dump(folder, "op", [X], number=7)
    return overflow.write_record(folder, overflow.new_record(32)[:140]), lambda: ma.read_overflow(folder)


@target
def overflow_json(folder):
    unit = {"model_id": 0, "stream_id": 1, "task_id": 7, "task_type": 0, "pc_start": "0x0", "para_base": "0x0"}
    record = dict.fromkeys(("DHA Atomic Add", "L2 Atomic Add", "AI Core"), unit | {"status": 32})
    path = written(folder / "Opdebug.Node_OpDebug.0.1.1000.output.0.json", json.dumps(record))
    return path, lambda: ma.read_overflow(folder)


@target
def graph_json(folder):
    output = {
        "_datadump_origin_name": "op",
        "origin_shape": list(X.shape),
        "origin_format": "NCHW",
        "format_for_int": 3,
    }
    ops = [ge.graph_op("x", "Data"), ge.graph_op("op", "Conv2D", ["x"], ["c", "op"], [output], alpha=0.5)]
    path = ge.write_graph(folder / "graph.json", ops)
    return path, lambda: (ma.read_mapping(path), ma.pair({"op": X}, {"op": X}, graph=path))


@target
def graph_text(folder):
    origins = 'attr { key: "_datadump_original_op_names" value { list { s: "a" } } }'
    output = 'output_desc { dtype: DT_FLOAT shape { dim: 2 } layout: "ND" }'
    path = written(folder / "g.txt", f'graph {{\n op {{ name: "a" type: "Add" input: "a:0" {origins} {output} }} }}')
    return path, lambda: ma.read_mapping(path)


@target
def om(folder):
    model = ge.field(
        7, ge.field(1, "g") + ge.field(6, ge.field(1, "a") + ge.field(2, "Add") + ge.field(34, b"\x10\x01"))
    )
    body = struct.pack("<I4xI4xQQ", 1, 0, 0, len(model)) + model
    header = struct.pack("<4sII", b"IMOD", 256, 0x20000000).ljust(184, b"\0") + struct.pack("<Q", len(body))
    path = written(folder / "model.om", header.ljust(256, b"\0") + body)
    return path, lambda: ma.read_mapping(path)


@target
def mapping_csv(folder):
    header = "Index,OpType,NPUDump,GroundTruth,TensorIndex,NPUDumpPath,GroundTruthPath\n"
    path = written(folder / "map.csv", header + '0,Add,a,"b,c",a:output:0,/d/Add.a.1.1.1000,/g/c.0.1000.npy\n')
    return path, lambda: (ma.read_mapping(path), ma.pair({"a": X}, {"c": X}, mapping=path))


@target
def quant_record(folder):
    path = written(
        folder / "record.txt", 'record {\n key: "c"\n value { scale_d: 0.1 offset_d: -128 scale_w: 1 offset_w: 0 } }'
    )
    return path, lambda: ma.read_quant(path)


@target
def mindspore_ir(folder):
    rank = folder / "rank_0"
    mindspore.write_tensor(rank / "Net/0/0", "Default/Add-op0", X)
    nodes = [
        (
            "PrimFunc_Add(%para1_x, F32(1e-05)) primitive_attrs: {k: (1, 2)}",
            "Default/Add-op0",
            "<Tensor[Float32], (40)>",
        )
    ]
    nodes.append(("TupleGetItem(%0, I64(0))", "Default/Get-op0", "<Tuple[Tensor[Float32]*2], TupleShape((2), (6))>"))
    return mindspore.write_ir(rank, nodes, ["%para1_x: <Tensor[Float32], (40)> IsWeight: false"]), loading(folder)


@target
def mindspore_statistics(folder):
    leaf = mindspore.write_statistics(folder / "rank_0/Net/0/0", [("op", "float32", "(1,5,2,4)", "39,0,143.318")])
    return leaf / "statistic.csv", comparing(folder, {"op": X})


@target
def msprobe_index(folder):
    calls = {"Functional.linear.0.forward": msprobe.call([X, 0.5], X, bias=None)}
    return msprobe.write_process(folder / "step0/rank0", calls) / "dump.json", comparing(folder, folder)


@target
def msprobe_stack(folder):
    name = "Functional.linear.0.forward"
    process = msprobe.write_process(folder / "step0/rank0", {name: msprobe.call([X], X)})
    stack = {"0": [[name], ["File net.py, line 3, in forward, \n y = f(x)"]]}
    return written(process / "stack.json", json.dumps(stack)), loading(folder)


@target
def case_json(folder):
    kernel_case.write_output(folder, np.zeros((8, 256), "f2"))
    path = kernel_case.write_case(folder)
    return path, lambda: (ma.read_kernel_cases(path), ma.read_dump(path))


@target
def pypto_config(folder):
    passes = {"enable_pass_configs": True, "default_pass_configs": {"dump_graph": False}}
    config = {
        "global": {"host": {"strategy": "S"}, "pass": passes, "pass_strategies": {"S": {"P": {"pre_check": True}}}}
    }
    path = written(folder / "config.json", json.dumps(config | {"debug": {"dump_pass_graph": ["P"]}}))
    return path, lambda: ma.read_pypto_config(path)


@target
def pypto_metadata(folder):
    verify = pypto.write_run(folder)
    return verify / "verify_result_metadata.csv", loading(verify)


@target
def pypto_brief(folder):
    path = pypto.write_run(folder) / "verify_result_brief.csv"
    return path, lambda: ma.read_result(path)


@target
def own_result(folder):
    ma.compare({"a": X + 1}, {"a": X}).to_csv(folder / "result.csv", index=False)
    return folder / "result.csv", lambda: ma.diagnose(ma.read_result(folder / "result.csv"))


@target
def msaccucmp_result(folder):
    ma.to_msaccucmp(ma.compare({"a": X, "b": X + 1}, {"a": X, "b": X}), folder / "result.csv")
    return folder / "result.csv", lambda: ma.diagnose(ma.read_result(folder / "result.csv"))


@target
def msprobe_result(folder):
    header = "NPU Name,Bench Name,NPU Dtype,Bench Dtype,NPU Tensor Shape,Bench Tensor Shape,Cosine,EucDist,MaxAbsErr,"
    name = "Functional.linear.0.forward.output.0"
    row = f'{name},{name},torch.float16,torch.float32,"[4, 2]","[4, 2]",0.9,0.5,0.1,2.0,pass,[]'
    path = written(folder / "result.csv", f"{header}Bench l2norm,Result,Err_message\n{row}\n")
    return path, lambda: ma.diagnose(ma.read_result(path))


@target
def recording_index(folder):
    np.save(folder / "a.0.1000.npy", X)
    entry = {"file": "a.0.1000.npy", "op": "a", "op_type": "Add", "io": "output", "slot": 0, "run": 0, "moment": 0}
    entry |= {"dtype": "bfloat16", "upstream": ["b:output:0"], "edges": "graph", "quant_scale": 0.5}
    path = written(folder / "msacc_recording.json", json.dumps({"version": 1, "tensors": [entry]}))
    return path, lambda: ma.pair(folder, folder)


@target
def npz(folder):
    np.savez(folder / "a.npz", x=X)
    return folder / "a.npz", loading(folder)


@target
def npz_compressed(folder):
    np.savez_compressed(folder / "a.npz", op=X)
    return folder / "a.npz", comparing(folder, {"op": X})


@target
def safetensors(folder):
    save_file({"x": X, "y": np.int8([1])}, folder / "a.safetensors")
    return folder / "a.safetensors", loading(folder)


@target
def checkpoint_index(folder):
    save_file({"x": X}, folder / "a.safetensors")
    return written(folder / "m.safetensors.index.json", '{"weight_map": {"x": "a.safetensors"}}'), loading(folder)


@target
def pt_before_zip(folder):
    parts = [pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {})]
    tensor = msprobe.tensor_pickle((2,), (1,)).replace(b"tQ", b"NK\x02NtQ")
    return written(folder / "x.pt", b"".join([*parts, tensor, pickle.dumps(["0"], 2), bytes(16)])), loading(folder)


@target
def atb_tensor(folder):
    atb.write_tensor(folder / "0_1/0", "5_Layer/1_Add", "input", 0, X, same_as="5_intensor0.bin")
    return atb.write_tensor(folder / "0_1/0", "5_Layer", "input", 0, X), loading(folder)


@target
def atb_statistics(folder):
    path = atb.write_statistics(folder / "0_1/0", [("5_Layer/1_Add", "output", 0, X), ("5_Layer", "output", 0, X)])
    return path, lambda: ma.compare(folder, folder)


@target
def msprobe_graph_index(folder):
    names = ("Module.__root__.Net.forward.0", "Module.a.Linear.forward.0", "Aten.mm.0.forward")
    msprobe.write_process(folder, {name: {"input_args": [X], "output": [X]} for name in names}, "statistics")
    return folder / "dump.json", lambda: ma.compare(folder, folder)
