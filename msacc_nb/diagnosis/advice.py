"""What a suspect's place in the model means, and what to try next."""

from collections.abc import Collection

from msacc_nb.diagnosis.roles import traits_of
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.tables import Cause
from msacc_nb.tables.op_classes import ADVICE

_BY_KIND = {
    "scale": "Check the op's constant factors: epsilon, alpha, a quantisation scale, or the divisor of a mean.",
    "offset": "Look for a term that is added twice or left out, as when every rank adds it, and check any zero point.",
    "channel": "Check the per-channel weights and the tiling at these indices, and whether they straddle a block.",
    "tail": "Check how the kernel handles its last, partial block: the loop's bound, the mask and the length copied.",
    "position": "Check what depends on a token's position: masks, windows, rotary embeddings and cache slots.",
    "drift": "No one op stands out. Run the ops before it in a wider type, and see where the error stops growing.",
    "overflow": "Keep this op in float32 (keep_float32), or scale its input down. See headroom for the ops at risk.",
    "saturation": "Widen the op's type (keep_float32), or recalibrate its quantisation range or clip limits.",
    "layout": "Check the op's format and permutation attributes, and any TransData beside it.",
    "precision": "The op computes or stores in a coarser type than it declares. Keep it in float32 (keep_float32).",
    "unknown": "Check the op's weights and attributes, try it with fusion off, and send write_reproducer's folder.",
}
_BY_CAUSE = {
    Cause.UNREACHED: "Dump this op again, with its consumer's inputs, before looking at its kernel.",
    Cause.LOOKS_QUANTISED: "Pass quant= with the quantisation record, and compare again.",
    Cause.TRANSPOSED: "Check what the converter transposes: Linear is (out, in), and GPT-2's Conv1D (in, out).",
    Cause.ROPE_PERMUTED: "Permute q and k only if the two models' rotary embeddings pair different channels.",
    **dict.fromkeys(
        (Cause.HEADS_PERMUTED, Cause.ROWS_PERMUTED),
        "Check how the converter splits, fuses or shards this weight, and the number of heads that it assumes.",
    ),
    **dict.fromkeys(
        (Cause.OTHER_WEIGHT, Cause.OTHER_LAYER), "Check the converter's table of names, and how it numbers layers."
    ),
    **dict.fromkeys(
        (Cause.ABSENT, Cause.CONSTANT, Cause.INITIAL_VALUES, Cause.UNTIED),
        "Check that the converter writes this key, and load with strict=True. If it has another name, pass rename=.",
    ),
    Cause.NARROWED: "Load and convert the checkpoint in its own dtype. If the cast is meant, pass precision=.",
    Cause.WEIGHTS_DIFFER: "Check that both runs load the same checkpoint, and how the converter folded or cast it.",
    Cause.FOLLOWS_INPUT: "Check this op's weights: the checkpoint, and how they were converted or quantised.",
    Cause.WEIGHTS_PARTED: "Check the optimiser: its settings, its state's type, and the gradients of the step before.",
    Cause.DROPOUT_DIFFERS: "Put both models in evaluation mode, and compare again.",
    Cause.LONG_SUM: "Check that the kernel sums in float32, and then its weights.",
    Cause.INPUTS_DIFFER: "Feed both runs the same data: check preprocessing, channel order and the AIPP settings.",
    Cause.SETTING_DIFFERS: "Give both runs the same setting, and compare again.",
    Cause.CHECKSUM_DIFFERS: "Dump this op's tensors in both runs to see how large the difference is.",
}
_BEFORE_PASSES = "No pass has run yet: check the golden and the program."
_AFTER_PASS = (
    "Run compare_passes on the saved tensors to find the first op that differs, and verify the skipped passes."
)
_ADVISED_CLASSES = ("communication", "parameter_server", "optimizer", "uses_mask", "data_dependent", "stateful")


def next_step(signals: Signals, row: int, causes: Collection[str]) -> str:
    if signals.text("op_type")[row] == "PassResult":
        return _BEFORE_PASSES if signals.text("op")[row] == "tensor_graph" else _AFTER_PASS
    for cause, step in _BY_CAUSE.items():
        if cause in causes:
            return step
    if not signals.is_output[row]:
        return "The error arises before this op, in one that was not dumped. Dump the ops in between."
    traits = traits_of(signals, row)
    if signals.text("kind")[row] in ("unknown", "position", "channel") and "attention" in traits:
        return "Check the softmax scale, the masks, the rotary embedding, the cache's slots and which heads share keys."
    by_class = [ADVICE[name] for name in _ADVISED_CLASSES if name in traits]
    if "shape_only" in traits:
        by_class.append("This op only reshapes, so look at its producer first.")
    return " ".join(by_class or [_BY_KIND.get(signals.text("kind")[row], _BY_KIND["unknown"])])
