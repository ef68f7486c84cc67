"""Op types by how they behave in a comparison. The names are MindSpore's and GE's unless marked."""


def _ops(names: str, prefix: str = "") -> list[str]:
    return [prefix + name for name in names.split()]


# MindSpore's own set of 41.
_OPTIMIZERS = [
    *_ops("Momentum Adam SGD LARSUpdate AdamWeightDecay AdamApplyOneWithDecay AdamApplyOneWithDecayAssign"),
    *_ops("CombineMomentum CombineMomentumWeight ScatterAdd ScatterUpdate"),
    *_ops("Momentum Adadelta Adagrad AdagradDA AdaMax AddSign CenteredRMSP CenteredRMSProp Ftrl FtrlV2", "Apply"),
    *_ops("GradientDescent PowerSign ProximalAdagrad ProximalGradientDescent RMSProp", "Apply"),
    *_ops("Adam AdamWeightDecay CastAdamWeightDecay AdaFactor AdaFactorWithGlobalNorm MulApplyMomentum", "Fused"),
    *_ops("WeightScaleApplyMomentum ScaleApplyMomentum", "Fused"),
    *_ops("Adam Ftrl ProximalAdagrad LazyAdam", "FusedSparse"),
    *_ops("Ftrl FtrlV2 ProximalAdagrad", "SparseApply"),
]
_OTHER_OPTIMIZERS = [
    *_ops("ApplyAdagradV2 ApplyKerasMomentum ApplyAdamWithAmsgrad AdamApplyOne AdamApplyOneAssign"),
    *_ops("FusedWeightApplyMomentum LarsV2 LarsV2Update"),
    *_ops("Adagrad AdagradV2 RMSProp Adadelta", "SparseApply"),
    *_ops("UpdateWithLR UpdateWithLrV2 NextMV NextMVWithDecay NextMVWithDecayV1 NextRight", "Lamb"),
]
_SEEDED = _ops("Gamma Poisson StandardLaplace StandardNormal UniformInt UniformReal")

FUSED_PREFIX = "FusionOp_"

MEMBERS = {
    "optimizer": _OPTIMIZERS + _OTHER_OPTIMIZERS,
    "in_place": _OPTIMIZERS + _OTHER_OPTIMIZERS + _ops("Assign AssignAdd ScatterNdUpdate StridedSliceAssign"),
    "random": [
        *_SEEDED,
        *_ops("Dropout DropoutGenMask DropoutGenMaskV3 UniformCandidateSampler PriorityReplayBufferSample"),
        *_ops("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial"),  # ONNX
        *_ops("rand randn randint randperm rand_like randn_like"),  # PyTorch
    ],
    "seeded": _SEEDED,
    "uses_mask": _ops("DropoutGrad DropoutDoMask DropoutDoMaskV3 SoftmaxV2WithDropoutDoMaskV3"),
    "data_dependent": [
        *_ops("Unique ComputeAccidentalHits SubAndFilter PadAndShift CTCGreedyDecoder DropoutGenMask MaskedSelect"),
        *_ops("DynamicStitch GetNext NonMaxSuppressionV3 Coalesce"),
        *_ops("NonZero NonMaxSuppression Compress"),  # ONNX
    ],
    "stateful": _ops("UniformCandidateSampler InitDataSetQueue GetNext"),
    "communication": [
        *_ops("AllReduce AllGather ReduceScatter Broadcast Send Receive AllToAllv HostAllGather HostReduceScatter"),
        *_ops("AllReduce AllGather Broadcast Send Receive ReduceScatter", "Hcom"),
    ],
    "parameter_server": _ops("Push Pull PushWeight PullWeight FusedPushWeight FusedPullWeight RpcSend RpcRecv"),
    "shape_only": [*_ops("Reshape ExpandDims FlattenGrad Flatten Squeeze"), "Unsqueeze"],  # the last is ONNX's
    "layout": [
        *_ops("TransData TransDataRNN Four2Five Five2Four Transpose TransposeNOD ConfusionTransposeD"),
        *_ops("TensorMove memcpy_async"),
    ],
    "cast": ["Cast"],
    "tie_breaking": [
        *_ops("TopK MaxPoolWithArgmax NMSWithMask NonMaxSuppressionV3 Equal Greater GreaterEqual Less LessEqual"),
        *_ops("ArgMax ArgMin NonMaxSuppression GreaterOrEqual LessOrEqual"),  # ONNX
        *_ops("sort argsort"),  # PyTorch
    ],
    "detection": [
        *_ops("Proposal GenerateRpnProposals FastRcnnPredictions DetectionOutput DetectionPostprocess"),
        *_ops("SsdDetectionOutput RefinedetDetectionOutput YoloDetectionOutput"),
    ],
    "accumulating": [
        *_ops("MatMul MatMulV2 BatchMatMul BatchMatMulV2 Conv2D Conv3D ReduceSum ReduceMean AddN Cumsum"),
        *_ops("BNTrainingReduce SquareSumAll"),
        *_ops("Conv Gemm"),  # ONNX
        *_ops("Linear bmm"),  # PyTorch
    ],
    "fused": [
        *_ops("BNTrainingReduce BNTrainingUpdate BNTrainingUpdateV2 BNTrainingUpdateV3 BNInfer"),
        *_ops("LayerNormXBackprop LayerNormBetaGammaBackprop FusedMulAdd FusedMatMulBiasAdd"),
        FUSED_PREFIX + "*",
    ],
    "overflow_status": _ops("NPUAllocFloatStatus NPUGetFloatStatus NPUClearFloatStatus"),
    "control": [
        *_ops("StreamSwitch StreamActive StreamSend StreamRecv LabelSet LabelSwitch LabelGoto Switch Return call"),
        *_ops("partial UpdateState Depend Load TupleGetItem AtomicAddrClean ClearZero EndOfSequence"),
    ],
    "input_as_attribute": [
        *_ops("Cast ExpandDims EmbeddingLookup Concat ReduceMin ReduceMean ReduceMax ReduceAll ReduceAny"),
        *_ops("ReduceSum Reshape Transpose Conv2DBackpropFilter"),  # the first on CPU and GPU, the rest on GPU
    ],
}

ADVICE = {
    "optimizer": "It updates weights, so its error reaches every later step. Compare step 0 first.",
    "in_place": "It overwrites an input, so the dumped input may date from after the write.",
    "random": "Its values and all that follow are expected to differ. Turn dropout off, or compare distributions.",
    "seeded": "The same seeds need not give the same values on another device.",
    "uses_mask": "It can be compared only where both runs drew the same mask.",
    "data_dependent": "Its output's size follows its input's values, and the dump may end in leftover memory.",
    "stateful": "It keeps state between calls. A difference here usually means that the runs read other data.",
    "communication": "If its inputs agree and its output does not, look at the other ranks.",
    "parameter_server": "Its values come from another process.",
    "shape_only": "It passes its bytes through, so look at the op that feeds it.",
    "layout": "It only moves values, and often has no golden because the compiler added it.",
    "cast": "It rounds, and float16 overflows above 65504. The compiler often adds it.",
    "tie_breaking": "A tiny change can flip a tie. Count the differing indexes; cosine says nothing here.",
    "detection": "It sorts and thresholds boxes, so compare them as sets.",
    "accumulating": "Its rounding grows with the length of its sums, and depends on their order.",
    "fused": "It has no golden of its own. Compare the last output of its group.",
    "overflow_status": "It holds the device's flags, not a result.",
    "control": "It has no result to judge.",
    "input_as_attribute": "Some backends turn its constant input into an attribute, so a missing input is normal.",
}
"""What each class means for a comparison."""
