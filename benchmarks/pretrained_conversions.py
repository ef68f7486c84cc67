"""ONNX Runtime's own float16 and int8 conversions of a model, and a way to spoil one weight."""

import copy

import onnx
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16


class OneBatch(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.batches = iter([inputs])

    def get_next(self):
        return next(self.batches, None)


def converted(model, inputs, kind, folder, **options):
    """`kind` is "float16", "float16 inside" (float32 inputs and outputs), "dynamic", "QDQ" or "QOperator"."""
    if kind.startswith("float16"):
        return convert_float_to_float16(copy.deepcopy(model), keep_io_types=kind != "float16")
    source, target = folder / "float.onnx", folder / "int8.onnx"
    onnx.save(model, source)
    # CPUs without VNNI saturate their sums of uint8 times int8, unless the weights have only 7 bits.
    options["weight_type"] = quantization.QuantType["QInt8" if options.get("reduce_range") else "QUInt8"]
    if kind == "dynamic":
        quantization.quantize_dynamic(source, target, **options)
    else:
        options |= {"quant_format": quantization.QuantFormat[kind], "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(source, target, OneBatch(inputs), **options)
    return onnx.load(target)


def scale_weight(model, name, factor):
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    array = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array((array * factor).astype(array.dtype), name))
