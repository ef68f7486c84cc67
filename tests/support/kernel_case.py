"""Write msopprof's kernel case files, and the outputs that its launcher would."""

import json


def tensor_entry(kind, name, dtype="float16", shape=(8, 256), **more):
    path = {"data_path": f"./input/{name}.bin"} if kind == "input" else {}
    return {"param_type": kind, "name": name, "type": dtype, "shape": list(shape), **path, **more}


def write_case(folder, entries=None, *, cases=("Add_001",), **settings):
    entries = [tensor_entry("input", "x"), tensor_entry("output", "z")] if entries is None else entries
    document = {
        "kernel_name": "add_custom",
        "kernel_path": "./add_custom.o",
        "magic": "RT_DEV_BINARY_MAGIC_ELF_AIVEC",
        "mode": "onboard",
        "blockdim": 8,
        "test_cases": [{"case_name": name, "param_desc": entries} for name in cases],
    }
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "case.json"
    path.write_text(json.dumps({key: value for key, value in (document | settings).items() if value is not ...}))
    return path


def write_bin(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    array.tofile(path)
    return path


def write_output(folder, array, name="z", case="Add_001"):
    return write_bin(folder / "msopt_test_result" / case / f"{name}.bin", array)
