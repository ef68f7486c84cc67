"""`record_onnx`: an ONNX model's run as a dump."""

from typing import Any

from msacc_nb.readers.common.text import PathLike
from msacc_nb.recorders import needing
from msacc_nb.recorders.output import Recording, drafting


def record_onnx(model: Any, inputs: Any, out: PathLike, *, overwrite: bool = False) -> Recording:
    """Run an ONNX model through ONNX Runtime, and save its inputs and every node's outputs, with the graph.

    Nodes run one at a time on the CPU, unfused, so only the values that a later node needs stay in memory.
    Ops are named as Ascend's compiler names them, so the result is a golden for a device dump of the model.

    Parameters
    ----------
    model
        The path of an .onnx file, or an `onnx.ModelProto`. It is not changed.
    inputs
        A dict of arrays by input name, a list or tuple in the model's order, or one array.
        A file may stand for an array: .npy, or raw .bin of the model's type and shape.
        Each is converted to the model's type, so a float16 model takes the float32 model's inputs.
    out
        A new or empty folder.
    overwrite
        Replace an earlier recording in `out`, once the new one is whole. No other file is ever removed.

    Returns
    -------
    The folder, as a path-like object that also has `graph`.
    """
    with needing("onnx"):
        from msacc_nb.recorders.onnx_model import load_model
        from msacc_nb.recorders.onnx_run import run_recorded
        from msacc_nb.recorders.onnx_runtime import Runtime
    loaded, model_path = load_model(model)
    with drafting(out, loaded.graph.name, overwrite) as draft:
        run_recorded(loaded, Runtime(loaded, model_path), inputs, draft)
    return draft.recording
