"""The example's files, named and laid out as Huawei's tools write them."""

from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from math import prod
from typing import Any

import numpy as np

from msacc_nb.containers.ge_codes import GE_FORMATS
from msacc_nb.containers.ge_dump import MESSAGES
from msacc_nb.core import LAYOUTS, Form, Shape, place
from msacc_nb.example_run.device import DeviceKernel, Scales
from msacc_nb.example_run.network import INPUT, Node
from msacc_nb.readers.common.graph import Op, Output
from msacc_nb.tables import file_safe, tensor_name
from msacc_nb.writers.ge_graph import DTYPE_CODES, graph_json

MODEL = "resnet18"

_START = 1_767_261_600_000_000  # microseconds since 1970: the time in the folder's name
_DEVICE_TREE = f"20260101100000/0/{MODEL}/1"
_FORMAT_CODES = {name: code for code, name in GE_FORMATS.items()}

Files = Iterator[tuple[str, bytes]]


def golden_files(values: Mapping[str, np.ndarray], step: int) -> Files:
    for number, (name, value) in enumerate(values.items()):
        yield f"{file_safe(name)}.0.{_time(step, number)}.npy", npy(value)


def npy(value: np.ndarray) -> bytes:
    stream = BytesIO()
    np.save(stream, np.ascontiguousarray(value))
    return stream.getvalue()


def device_files(kernels: Sequence[DeviceKernel], step: int, with_inputs: bool) -> Files:
    for task, kernel in enumerate(kernel for kernel in kernels if kernel.inputs):
        time, inputs = _time(step, task), kernel.inputs if with_inputs else []
        header = MESSAGES["DumpData"](
            version=b"2.0",
            dump_time=time,
            op_name=kernel.name.encode(),
            input=[_description("input", source) for source in inputs],
            output=[_description("output", kernel)],
        ).SerializeToString()
        payloads = b"".join(_stored(tensor).tobytes() for tensor in (*inputs, kernel))
        name = f"{kernel.op_type}.{file_safe(kernel.name)}.{task}.1.{time}"
        yield f"{_DEVICE_TREE}/{step}/{name}", len(header).to_bytes(8, "little") + header + payloads


def device_graph(kernels: Sequence[DeviceKernel]) -> bytes:
    ops = [
        Op(
            op=kernel.name,
            op_type=kernel.op_type,
            inputs=[tensor_name(source.name, "output", 0) for source in kernel.inputs],
            origins=kernel.origins,
            attributes=kernel.attributes,
            outputs=[_output(kernel)],
            made_up=not kernel.origins,
        )
        for kernel in kernels
    ]
    return graph_json(MODEL, [*ops, _net_output(kernels[-1].name)])


def golden_graph(nodes: Sequence[Node]) -> bytes:
    ops = [
        Op(node.name, node.op_type, [tensor_name(x, "output", 0) for x in node.inputs], [], node.attributes, [Output()])
        for node in (Node(INPUT, "Data", []), *nodes)
    ]
    return graph_json(MODEL, [*ops, _net_output(nodes[-1].name)])


def quant_record(layers: Mapping[str, Scales]) -> bytes:
    """AMCT's record of scales and offsets."""
    lines = []
    for layer, (scale, offset, weight_scales) in layers.items():
        fields = [f"scale_d: {scale:.9g}", f"offset_d: {offset}", *(f"scale_w: {w:.9g}" for w in weight_scales)]
        fields += ["offset_w: 0"] * len(weight_scales)
        lines += ["record {", f'  key: "{layer}"', "  value {", *(f"    {text}" for text in fields), "  }", "}"]
    return "\n".join([*lines, ""]).encode()


def _time(step: int, number: int) -> int:
    return _START + 50_000 * step + 180 * number


def _net_output(producer: str) -> Op:
    return Op("Node_Output", "NetOutput", [tensor_name(producer, "output", 0)], [], {}, [])


def _axes(kernel: DeviceKernel) -> str:
    return "NCHW" if kernel.value.ndim == 4 else "ND"


def _stored_shape(kernel: DeviceKernel) -> Shape:
    layout = LAYOUTS.get(kernel.layout)
    formula = layout and (layout.named or layout.unnamed)
    tile = (16, 32 if kernel.value.dtype == np.int8 else 16)
    return formula(kernel.value.shape, tile, 1).shape if formula else kernel.value.shape


def _stored(kernel: DeviceKernel) -> np.ndarray:
    value, stored_shape = kernel.value, _stored_shape(kernel)
    placement = place(Form(value.dtype.name, value.shape, kernel.layout, stored_shape, axes=_axes(kernel)))
    stored = np.zeros(prod(stored_shape), value.dtype)
    stored[placement.offsets(*np.indices(value.shape, sparse=True))] = value
    return stored


def _output(kernel: DeviceKernel) -> Output:
    return Output(
        origin=kernel.stands_for,
        dtype=kernel.value.dtype.name,
        layout=kernel.layout,
        stored_shape=_stored_shape(kernel),
        shape=kernel.value.shape,
        axes=_axes(kernel),
    )


def _description(io: str, kernel: DeviceKernel) -> bytes:
    fields: dict[str, Any] = {
        "data_type": DTYPE_CODES[kernel.value.dtype.name],
        "format": _FORMAT_CODES[kernel.layout],
        "shape": {"dim": _stored_shape(kernel)},
        "original_shape": {"dim": kernel.value.shape},
        "size": prod(_stored_shape(kernel)) * kernel.value.itemsize,
    }
    if io == "output" and kernel.stands_for:
        fields["original_op"] = {"name": kernel.stands_for.encode(), "format": _FORMAT_CODES[_axes(kernel)]}
    return MESSAGES[io](**fields).SerializeToString()
