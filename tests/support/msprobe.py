"""Writers of .pt files and msprobe dumps that need neither torch nor msprobe."""

import json
import pickle
import zipfile
import zlib

import numpy as np

STORAGES = {"float32": "Float", "float16": "Half", "float64": "Double", "int64": "Long", "bool": "Bool"}


def _plain(value):
    return pickle.dumps(value, 2)[2:-1]


def rebuilding(function, arguments, storage="Float", key="0"):
    """The pickle of a call to "module\\nname" with a storage, and then these arguments."""
    persistent_id = b"(" + _plain("storage") + f"ctorch\n{storage}Storage\n".encode() + _plain(key) + b"tQ"
    return b"\x80\x02c" + function.encode() + b"\n(" + persistent_id + b"".join(map(_plain, arguments)) + b"tR."


def tensor_pickle(shape, strides, offset=0, storage="Float", key="0"):
    return rebuilding("torch._utils\n_rebuild_tensor_v2", (offset, shape, strides, False, {}), storage, key)


def write_archive(path, pickled, data=b"", compression=zipfile.ZIP_STORED, byteorder="little"):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in {"data.pkl": pickled, "byteorder": byteorder, "data/0": data}.items():
            archive.writestr(f"any/{name}", content)
    return path


def write_pt(path, array):
    strides = tuple(int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim))
    return write_archive(path, tensor_pickle(array.shape, strides, 0, STORAGES[array.dtype.name]), array.tobytes())


def write_process(folder, calls, mode="tensor", parents=None, suffix="pt"):
    """`calls` is dump.json's `data`, with arrays and Python values as its leaves."""
    data = folder / "dump_tensor_data"
    (data if mode == "tensor" else folder).mkdir(parents=True, exist_ok=True)

    def recorded(name, value):
        if isinstance(value, dict):
            return {key: recorded(f"{name}.{key}", item) for key, item in value.items()}
        if isinstance(value, list):
            return [recorded(f"{name}.{key}", item) for key, item in enumerate(value)]
        if not isinstance(value, np.ndarray):
            return None if value is None else {"type": type(value).__name__, "value": value}
        with np.errstate(all="ignore"):
            figures = [value.max(), value.min(), value.mean(), np.sqrt(np.square(value, dtype=float).sum())]
        leaf = {"type": "torch.Tensor", "dtype": f"torch.{value.dtype}", "shape": value.shape}
        leaf |= dict(zip(("Max", "Min", "Mean", "Norm"), map(float, figures), strict=True))
        if mode == "md5":
            leaf["md5"] = f"{zlib.crc32(value.tobytes()):08x}"
        if mode == "tensor":
            leaf["data_name"] = f"{name}.{suffix}"
            (write_pt if suffix == "pt" else np.save)(data / leaf["data_name"], value)
        return leaf

    spelling = {"input_args": "input", "input_kwargs": "kwargs"}
    records = {
        call: {part: recorded(f"{call}.{spelling.get(part, part)}", content) for part, content in record.items()}
        for call, record in calls.items()
    }
    task = "tensor" if mode == "tensor" else "statistics"
    (folder / "dump.json").write_text(json.dumps({"task": task, "level": "mix", "data": records}))
    (folder / "construct.json").write_text(json.dumps(parents or {}))
    return folder


def call(inputs, output, **kwargs):
    return {"input_args": inputs, "input_kwargs": kwargs, "output": [output]}
