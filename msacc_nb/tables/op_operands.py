"""Operand counts, weights and attribute defaults, as GE's model parser sees an op before fusion."""

from typing import Any

OPERAND_COUNTS: dict[str, tuple[int | None, int | None]] = {
    op_type: counts
    for counts, op_types in {
        (0, None): "Const",
        (0, 1): "Greater",  # both operands count as weights
        (1, 1): "Permute ClipBoxes",
        (1, None): "SsdNormalize Reorg Concat",
        (2, None): (
            "MatMul Add Sub Mul Div RealDiv FloorDiv Maximum Equal LogicalAnd Reshape GatherNd ArgMax Merge Crop "
            "ActivationGrad AvgPoolGrad ROIAlign PSROIPooling Correlation SsdPriorBox DecodeBbox MultiShape "
            "AttentionDecoder"
        ),
        (2, 1): "Split",
        (2, 2): "SoftmaxCrossEntropy Switch",
        (2, 3): "GenerateRpnProposals",
        (2, 4): "FastRcnnPredictions",
        (3, None): "ConvGradFilter ConvGradInput MaxPoolGradWithArgmax Slice ChannelAxpy",
        (3, 1): "Range",
        (3, 2): "DetectionOutput Proposal SsdDetectionOutput",
        (4, None): "StridedSlice HighWay",
        (4, 2): "DetectionPostprocess YoloDetectionOutput",
        (5, 2): "RefinedetDetectionOutput",
        (5, 3): "FusedBatchNormGrad",
        (5, 5): "FusedBatchNorm",
        (None, 2): "MaxPoolWithArgmax",
        (None, 3): "YoloRegion",
    }.items()
    for op_type in op_types.split()
}
"""Inputs and outputs; None where GE does not say."""

_DECODER_LAYERS = (
    "attention",
    "output projection",
    "decoder",
    *(f"cell {cell} {part}" for cell in (0, 1) for part in ("gates", "candidate")),
)

WEIGHTS = {
    "Const": ("value",),
    "Tile": ("multiples",),
    "ClipBoxes": ("image size",),
    "CropAndResize": ("crop size",),
    "Mean": ("axes",),
    "Pad": ("paddings", "fill value"),
    "Slice": ("begin", "size"),
    "Greater": ("left operand", "right operand"),
    "AttentionDecoder": (
        "attention W0",
        *(f"{layer} kernel" for layer in _DECODER_LAYERS),
        *(f"{layer} bias" for layer in _DECODER_LAYERS),
        "embedding",
        "attention Va",
        "initial state",
    ),
}
"""An op's constant operands, in order."""

FIRST_WEIGHT_SLOT = {"Const": 0, "Greater": 0, "AttentionDecoder": 2, "CropAndResize": 3}
"""The input slot at which weights begin, where it is not 1."""

LAYER_WEIGHTS = {
    **dict.fromkeys(("Conv", "Conv2D", "Conv3D", "DepthwiseConv2D", "FullyConnection"), ("weight", "bias")),
    **dict.fromkeys(("BatchNorm", "BatchNormalization", "FusedBatchNorm"), ("scale", "offset", "mean", "variance")),
    **dict.fromkeys(("LayerNorm", "LayerNormalization"), ("scale", "offset")),
    "BiasAdd": ("bias",),
}
"""Learned operands of common layers, which GE, MindSpore and ONNX all put after the data, in this order."""

ANY_OP = "*"

_SSD_OUTPUT = {
    "shared_location": True,
    "background_label_id": 0,
    "nms_threshold": 0.3,
    "confidence_threshold": 0.1,
    "top_k": 200,
    "keep_top_k": 200,
    "eta": 1.0,
    "variance_encoded_in_target": False,
}

DEFAULTS: dict[str, dict[str, Any]] = {
    ANY_OP: {"alpha": 1.0, "beta": 0.0, "axis": -1, "rank": 4},
    "Concat": {"axis": 1},
    "Split": {"axis": 1},
    "Reverse": {"axis": 1},
    "Crop": {"axis": 2},
    "Reshape": {"axis": 0, "num_axes": -1},
    "Pad": {"fill": 0},
    "Reorg": {"stride": 2},
    "ShuffleChannel": {"group": 1},
    "LRN": {"local_size": 5, "alpha": 1.0, "beta": 0.75, "k": 1.0, "norm_region": 0},
    "SsdNormalize": {"eps": 2e-7},
    "ROIPooling": {"pooled_h": 0, "pooled_w": 0, "spatial_scale": 1.0, "sampling_ratio": -1},
    "ROIAlign": {"pooled_h": 1, "pooled_w": 1},
    "DecodeBbox": {"clip": 0.0},
    "Proposal": {
        "base_size": 16,
        "min_size": 16,
        "ratios": [0.5, 1.0, 2.0],
        "scales": [8.0, 16.0, 32.0],
        "pre_nms_topn": 6000,
        "post_nms_topn": 304,
        "nms_thresh": 0.7,
        "filter_thresh": 0.0,
    },
    "DetectionOutput": {"num_classes": 21, "nms_threshold": 0.3, "confidence_threshold": 0.8},
    "DetectionPostprocess": {
        "classes": 12,
        "post_nms_topn": 100,
        "nms_thresh": 0.3,
        "conf_thresh": 0.5,
        "bbox_reg_weights": [1.0, 1.0, 1.0, 1.0],
    },
    "SsdPriorBox": {"flip": True, "clip": False, "offset": 0.5, "variance": 0.1, "aspect_ratio": 1.0},
    "SsdDetectionOutput": _SSD_OUTPUT,
    "RefinedetDetectionOutput": {**_SSD_OUTPUT, "objectness_score": 0.0},
    "YoloRegion": {
        "coords": 4,
        "classes": 20,
        "boxes": 1,
        "background": False,
        "softmax": False,
        "softmax_tree": False,
    },
    "YoloDetectionOutput": {
        "classes": 20,
        "boxes": 5,
        "relative": True,
        "objectness_threshold": 0.5,
        "class_threshold": 0.5,
        "post_top_k": 4294967295,
        "nms_threshold": 0.0,
        "iou_threshold_decay": 1.0,
        "coor_scale_factor": 1.0,
    },
    "AttentionDecoder": {
        "num_symbols": 10000,
        "embedding_size": 128,
        "attention_num_hidden": 256,
        "decoder_num_hidden": 128,
        "decoder_num_layers": 2,
        "seq_len": 57,
        "bidirectional": False,
        "cell_type": "GRU",
    },
}

NOTES = {
    ANY_OP: "Any op that has one of these attributes, and no default of its own for it.",
    "Concat": "It takes 1 or more inputs.",
    "Split": "It gives 1 or more outputs.",
    "ArgMax": "One of its inputs is data.",
    "Range": "Its inputs are scalars.",
    "Proposal": "It gives at most 2 outputs.",
    **dict.fromkeys(("SsdDetectionOutput", "RefinedetDetectionOutput"), "After fusion it has 2 inputs and 3 outputs."),
    **dict.fromkeys(("Convolution", "Pooling"), "pads has 4 entries; stride, dilation and window have 2."),
    **dict.fromkeys(("ClipBoxes", "CropAndResize"), "Its weight has 2 values."),
    "Mean": "Its axes are 2 and 3.",
    "Pad": "Its paddings are 4 by 2, and the fill value is optional.",
    "SsdPriorBox": "variance has 1 or 4 values. Code types: 1 corner, 2 centre-size, 3 corner-size.",
    "YoloDetectionOutput": "boxes defaults to 5 in YOLOv2 and 3 in YOLOv3.",
    "AttentionDecoder": "Input 0 is the decoder's input, and input 1 its initial hidden state.",
}
"""What a count or a default cannot say."""
