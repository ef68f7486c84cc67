"""The builds of the example's model, and what is wrong with each."""

from dataclasses import dataclass, replace

from msacc_nb.example_run.network import QUIET_LAYER


@dataclass(frozen=True)
class Build:
    """Compiler settings, then faults. A fault is the name of the layer that has it."""

    embedding_scale: float = 1.0
    fuses_add: bool = False
    """The residual Add and its Relu join the convolution before them."""
    int8: bool = False
    float32_scope: str = ""
    """Ops whose names start with this stay in float32."""
    wrong_epsilon: str = ""
    """Its BatchNorm was folded with TensorFlow's default epsilon, 1e-3."""
    dropped_residual: str = ""
    """Its fused Add skips the last, partial tile of channels."""
    narrow_calibration: str = ""
    """Its int8 range covers only a part of its input."""
    culprit: str | None = None


_LARGE_EMBEDDING = Build(embedding_scale=400.0)

SCENARIOS = {
    "fault": Build(wrong_epsilon=QUIET_LAYER, culprit=QUIET_LAYER),
    "healthy": Build(),
    "overflow": replace(_LARGE_EMBEDDING, culprit="head/norm/square"),
    "overflow-fixed": replace(_LARGE_EMBEDDING, float32_scope="head/norm/"),
    "regression": Build(fuses_add=True, dropped_residual="layer3.0/conv2", culprit="layer3.0/conv2"),
    "int8": Build(int8=True, narrow_calibration="layer2.0/conv2", culprit="layer2.0/conv2.quant"),
    "int8-healthy": Build(int8=True),
}
