import re

import numpy as np
import pytest

import msacc_nb as ma
from msacc_nb.tables.op_catalog import attribute_defaults, classes_of, weight_label
from msacc_nb.tables.op_classes import ADVICE, MEMBERS


@pytest.fixture(scope="module")
def catalog():
    return ma.op_catalog().set_index("op_type")


@pytest.mark.parametrize(
    ("op_type", "classes"),
    [
        ("ApplyProximalAdagrad ", {"optimizer", "in_place"}),
        ("PrimFunc_AssignAdd", {"in_place"}),
        ("StandardNormal", {"random", "seeded"}),
        ("DropoutGenMask", {"random", "data_dependent"}),
        ("dropout", {"random"}),
        ("HcomAllGather", {"communication"}),
        ("Send", {"communication"}),
        ("StreamSend", {"control"}),
        ("topk", {"tie_breaking"}),
        ("FusionOp_Conv2D_Relu", {"fused"}),
        ("Relu", set()),
        ("", set()),
        (np.nan, set()),
    ],
)
def test_classes(op_type, classes):
    assert classes_of(op_type) == classes


def test_counts_weights_and_defaults(catalog):
    assert catalog.loc["FusedBatchNormGrad", ["inputs", "outputs"]].tolist() == [5, 3]
    assert catalog.loc["MatMul", ["inputs", "outputs"]].isna().tolist() == [False, True]
    assert catalog.loc["AttentionDecoder", "weights"] == 18
    labels = [weight_label("AttentionDecoder", 2 + weight) for weight in (-1, 0, 5, 12, 17)]
    assert labels == ["", "attention W0", "cell 0 candidate kernel", "cell 0 candidate bias", "initial state"]
    assert catalog.loc["LRN", "attribute_defaults"] == {
        "local_size": 5,
        "alpha": 1,
        "beta": 0.75,
        "k": 1,
        "norm_region": 0,
    }
    assert attribute_defaults("Relu") == {}
    assert set(ADVICE) == set(MEMBERS)


def test_a_caller_cannot_change_the_catalogue():
    attribute_defaults("Proposal")["ratios"].clear()
    ma.op_catalog().set_index("op_type").loc["Proposal", "attribute_defaults"].clear()
    assert attribute_defaults("Proposal")["ratios"] == [0.5, 1, 2]


def test_every_listed_op_is_there_in_its_class(shared, catalog):
    text = (shared / "formats" / "op-catalog.md").read_text()
    rows = [line.split(" | ") for line in text.split("## GE counts")[0].splitlines() if re.match(r"\|.*\([UG]", line)]
    names = "optimizer optimizer in_place seeded random uses_mask data_dependent stateful communication"
    names += " parameter_server shape_only layout cast tie_breaking accumulating fused overflow_status control"
    counts = []
    for name, (_, members, _) in zip([*names.split(), "input_as_attribute"], rows, strict=True):
        members = re.sub(r"\(.*?\)|GE:|[CG]PU adds|\band\b|`FusionOp_\*`", "", members)
        ops = []
        for group in members.split(". "):
            prefix, _, rest = group.rpartition(" + ")
            ops += [prefix.strip(" `") + op for op in re.findall(r"\w+", rest)]
        assert [op for op in ops if name not in catalog.loc[op, "classes"]] == []
        counts.append(len(ops))
    assert counts[0] == 41
