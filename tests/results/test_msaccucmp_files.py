import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from tests.support.ge import graph_op, write_graph

METRICS = (
    "CosineSimilarity,MaxAbsoluteError,AccumulatedRelativeError,RelativeEuclideanDistance,KullbackLeiblerDivergence,"
    "StandardDeviation,MeanAbsoluteError,RootMeanSquareError,MaxRelativeError,MeanRelativeError"
)
HEADER = f"Index,OpType,NPUDump,DataType,Address,GroundTruth,DataType,TensorIndex,Shape,{METRICS},CompareFailReason"
EQUAL = '1.000000,0.000000,0.000000,0.000000,0.000000,"(2.750;1.479),(2.750;1.479)",0.000000,0.000000,0.000000,0.000000'
WORKED = (
    '0.873571,3.000000,0.250000,0.690066,4.257903,"(2.750;1.479),(1.750;1.479)",1.000000,1.581139,0.250000,0.062500'
)
SPOILT = 'nan,nan,0.000000,nan,nan,"(1.000;0.000),(nan;nan)",nan,nan,0.000000,0.000000'
SKIPPED = ",".join(["NaN"] * 10)


def line(index, op, metrics, reason="", shape="[4]", tensor=None, golden=None, dtype="float32"):
    tensor = tensor or f"{op}:output:0"
    return f'{index},Op,{op},{dtype},NaN,"{golden or op}",float32,{tensor},"{shape}",{metrics},"{reason}"'


@pytest.fixture
def read(tmp_path):
    def read(*lines, **options):
        (tmp_path / "result.csv").write_text("\r\n".join(lines) + "\r\n", newline="")
        return ma.read_result(tmp_path / "result.csv", **options)

    return read


def test_every_metric_lands_in_its_column(read):
    row = read(HEADER, line(0, "007", WORKED, golden="conv,relu", dtype="float16")).iloc[0]
    expected = {
        "tensor": "007:output:0",
        "op": "007",
        "op_type": "Op",
        "shape": (4,),
        "origins": ["conv", "relu"],
        "dtype": "float16",
        "golden_dtype": "float32",
        "golden_tensor": "relu:output:0",
        "status": "compared",
        "cosine": 0.873571,
        "max_abs_error": 3,
        "sum_rel_error": 0.25,
        "rel_l2_error": 0.690066,
        "elements": 4,
        "kl_divergence": 4.257903,
        "mean_abs_error": 1,
        "rmse": 1.581139,
        "mean_rel_error": 0.0625,
        "actual_mean": 2.75,
        "actual_std": 1.479,
        "golden_mean": 1.75,
        "verdict": "suspect",
    }
    assert row[list(expected)].to_dict() == expected


VARIANTS = {
    "early": (f"Index,LeftOp,RightOp,TensorIndex,{METRICS},CompareFailReason", "{i},{op},{op},{op}:output:0,{m},"),
    "May 2022": (
        f"Index,NPUDump,DataType,GroundTruth,DataType,TensorIndex,Shape,{METRICS},CompareFailReason",
        "{i},{op},float16,{op},float32,{op}:output:0,[4],{m},",
    ),
    "every option": (
        "Index,OpSequence,OpType,NPUDump,DataType,Address,GroundTruth,DataType,Address,TensorIndex,Shape,OverFlow,"
        f"{METRICS},Mine,CompareFailReason",
        "{i},7,Op,{op},float16,4096,{op},float32,NaN,{op}:output:0,[4],NO,{m},0.5,",
    ),
    "PyTorch": (
        f"Index,NPUDump,NPUDumpPath,GroundTruthPath,DataType,Shape,{METRICS},CompareFailReason",
        "{i},{op},/{op}/{i}/output/result,/{op}/{i}/output/result,float16,[4],{m},",
    ),
    "offline model": (
        HEADER.replace("Shape", "Shape,Overflow") + ",IsNpuOps,IsOutputNode,IsPrecisionError",
        "{i},Op,{op},float16,NaN,{op},float32,{op}:output:0,[4],NO,{m},,NO,NO,NO",
    ),
}


@pytest.mark.parametrize("variant", [*VARIANTS, "spaces"])
def test_each_variant_is_diagnosed(read, variant):
    header, template = VARIANTS.get(variant, VARIANTS["May 2022"])
    lines = [
        header,
        *(
            template.format(i=i, op=op, m=m)
            for i, (op, m) in enumerate(zip("abc", (EQUAL, WORKED, SPOILT), strict=True))
        ),
    ]
    if variant == "spaces":
        lines = [
            text.replace(",", " ").replace(") (", "),(").replace('"', "").replace("[4]", "[2,2]") for text in lines
        ]
    table = read(*lines)
    assert table["tensor"].tolist() == ["a:output:0", "b:output:0", "c:output:0"]
    assert table["rel_l2_error"][:2].tolist() == [0, 0.690066] and table["golden_mean"][1] == 1.75
    assert table["verdict"][:2].tolist() == ["ok", "suspect"] and table["verdict"][2] in ("suspect", "affected")


@pytest.mark.parametrize("options", [{"sep": ";", "decimal": ","}, {"sep": "\t"}, {"sep": "|"}])
def test_other_separators_and_reversed_columns(read, tmp_path, options):
    table = read(HEADER, line(0, "a", EQUAL, dtype="float16"), line(1, "b", WORKED))
    pd.read_csv(tmp_path / "result.csv").iloc[:, ::-1].to_csv(tmp_path / "again.csv", index=False, **options)
    pd.testing.assert_frame_equal(ma.read_result(tmp_path / "again.csv"), table)


def test_a_space_in_a_space_separated_cell_is_refused(read):
    with pytest.raises(ma.DumpError, match="space in a cell"):
        read("Index NPUDump TensorIndex CosineSimilarity CompareFailReason", "0 a b a b:output:0 1.0")


def test_what_was_not_computed_is_told_from_what_was_computed_on_nan(read):
    table = read(
        HEADER,
        line(0, "spoilt", SPOILT),
        line(1, "silent", SKIPPED),
        line(2, "shapes", SKIPPED, "[shapes] Due to the different shapes (2) and (3)"),
        line(3, "alone", SKIPPED, "[alone] There is no the ground truth dump file"),
        line(4, "lost", SKIPPED, "[lost] There is no dump file for my output operator", "NaN", "NaN"),
        line(5, "const", SKIPPED, "[const] There is no dump file for my output operator", "NaN", "NaN", "*"),
        line(6, "*", SKIPPED, "There is no the my output dump file", "NaN", "NaN", "only_golden"),
    )
    assert table["status"].tolist() == ["compared", "error", "error", "unmatched", "missing", "unmatched", "missing"]
    assert table["verdict"].tolist() == ["suspect", *["unknown"] * 6]
    assert (table["max_abs_error"][0], table["op"][6]) == (np.inf, "only_golden")
    assert table["reason"].all()


def test_nan_survives_pandas_which_blanks_both_spellings(read, tmp_path):
    read(HEADER, line(0, "a", EQUAL, dtype="float16"), line(1, "b", SPOILT), line(2, "c", SKIPPED))
    pd.read_csv(tmp_path / "result.csv").sort_values("Index", ascending=False).to_csv(tmp_path / "again.csv")
    table = ma.read_result(tmp_path / "again.csv")
    assert table["verdict"].tolist() == ["ok", "suspect", "unknown"]
    assert table.loc[0, ["dtype", "golden_dtype"]].tolist() == ["float16", "float32"]


ZERO = "Cannot compare by Cosine Similarity. All the data is zero in /x."


@pytest.mark.parametrize(
    ("metrics", "reason", "shape", "cosine", "error", "verdict"),
    [
        (
            '1.000000,10,2,2,0,"(5.000;0.000),(-5.000;0.000)",10,10,2,2',
            "This tensor is scalar.",
            "[1]",
            -1,
            2,
            "suspect",
        ),
        (
            '1.000000,5,0,0,0,"(5.000;0.000),(0.000;0.000)",5,5,0,0',
            "This tensor is scalar.",
            "[]",
            0,
            np.inf,
            "suspect",
        ),
        ('NaN,2,0,0,0.69,"(1.500;0.500),(0.000;0.000)",1.5,1.58,0,0', ZERO, "[2]", 0, np.inf, "suspect"),
        ('NaN,2,2,1,0.69,"(0.000;0.000),(1.500;0.500)",1.5,1.58,1,1', ZERO, "[2]", 0, 1, "suspect"),
        ('0.000000,0,0,0,0,"(1.5e20;5e19),(1.5e20;5e19)",0,0,0,0', "", "[2]", 1, 0, "ok"),
        ('1.0,NaN,0,0,NaN,"(nan;nan),(nan;nan)",nan,nan,NaN,nan', "", "[0,4]", 1, 0, "ok"),
        ('1.000000,0,0,0,inf,"(1.0;1.0),(1.0;1.0)",0,0,NaN,nan', "", "[2]", 1, 0, "ok"),
        ("0.707107" + ",NaN" * 9, "Algorithm X does not support Boolean types.", "[2]", 0.707107, 0.7071, "suspect"),
    ],
)
def test_rows_in_which_msaccucmp_went_wrong(read, metrics, reason, shape, cosine, error, verdict):
    row = read(HEADER, line(0, "x", metrics, reason, shape)).iloc[0]
    assert (row["cosine"], row["rel_l2_error"], row["verdict"]) == (cosine, pytest.approx(error, abs=1e-4), verdict)


@pytest.mark.parametrize(
    ("cell", "verdict"), [("0.999999", "ok"), ("0.5", "suspect"), ("nan", "suspect"), ("NaN", "unknown")]
)
def test_cosine_alone(read, cell, verdict):
    header = HEADER.replace(METRICS, "CosineSimilarity")
    assert read(header, line(0, "x", cell))["verdict"][0] == verdict


def test_an_input_is_linked_to_the_output_with_the_same_metrics(read):
    table = read(
        HEADER,
        *(line(0, "a", WORKED), line(1, "b", EQUAL)),
        *(line(2, "c", WORKED, tensor="c:input:0"), line(2, "c", WORKED)),
    )
    assert table["upstream"][2:].tolist() == [["a:output:0"], ["c:input:0"]]
    assert ma.diagnose(table)["op"].tolist() == ["a"]


def test_a_graph_gives_the_true_edges(read, tmp_path):
    graph = write_graph(tmp_path / "g.json", [graph_op("a"), graph_op("b"), graph_op("c", inputs=["a"])])
    table = read(HEADER, line(0, "a", WORKED), line(1, "b", EQUAL), line(2, "c", WORKED), graph=graph)
    assert table["upstream"][2] == ["a:output:0"]


@pytest.mark.parametrize(("first", "dtype", "suspects"), [(0.002, "bfloat16", []), (0, "float32", ["op1"])])
def test_bfloat16_that_shows_as_float32(read, first, dtype, suspects):
    header = HEADER.replace(METRICS, "RelativeEuclideanDistance")
    table = read(header, *(line(n, f"op{n}", 0.02 if n and not first else first) for n in range(9)))
    assert (table["dtype"][3], ma.diagnose(table)["op"].tolist()) == (dtype, suspects)


@pytest.mark.parametrize(
    ("dtype", "exact_input", "figures"),
    [("float32", True, "0.003,2.5,0.01"), ("float32", False, "0.003,0.003,0.003"), ("float64", False, "0.05,2.5,0.2")],
)
def test_a_fault_in_the_first_op_is_not_taken_for_a_narrow_type(read, dtype, exact_input, figures):
    header = HEADER.replace(METRICS, "RelativeEuclideanDistance,MaxRelativeError,MeanRelativeError")
    lines = [line(0, "x", "0,0,0").replace(",Op,", ",Data,")] if exact_input else []
    lines += [line(n, f"op{n}", figures).replace("float32", dtype) for n in range(1, 10)]
    table = read(header, *lines)
    assert (set(table["dtype"]), ma.diagnose(table)["op"].tolist()) == ({dtype}, ["op1"])


def test_a_cut_row_never_passes_and_a_bad_cell_is_named(read):
    assert read(HEADER, line(0, "a", EQUAL), line(1, "b", WORKED)[:62])["status"].tolist() == ["compared", "error"]
    with pytest.raises(ma.DumpError, match=r"'x\.873571' in column CosineSimilarity"):
        read(HEADER, line(0, "a", "x" + WORKED[1:]))


def test_our_writer_and_reader_agree_on_the_example(tmp_path):
    run = ma.example("overflow", inputs=True, folder=tmp_path / "run")
    table = ma.compare(run.actual, run.golden, graph=run.graph)
    back = ma.read_result(ma.to_msaccucmp(table, tmp_path, overflow=True))
    assert back[["tensor", "status"]].values.tolist() == table[["tensor", "status"]].values.tolist()
    sound = table["nonfinite_mismatches"] == 0
    assert np.allclose(back["rel_l2_error"][sound], table["rel_l2_error"][sound], atol=5e-7)
    assert ma.diagnose(back)["op"][0] == run.culprit
    assert ma.explore(back).to_frame().shape[0] == len(table)


def test_the_writer_takes_other_columns_and_repeated_runs(tmp_path):
    pairs = {"a": [1.0, 2.0], "a#1:output:0": [1.0, 3.0]}
    table = ma.compare(pairs, pairs, extra_metrics={"top": lambda a, g: -float(a.max())})
    back = ma.read_result(ma.to_msaccucmp(table, tmp_path / "r.csv", metrics=["MaxAbsoluteError", "top"]))
    assert back[["tensor", "op", "alg_top"]].values.tolist() == [["a:output:0", "a", -2], ["a#1:output:0", "a", -3]]
    with pytest.raises(ma.DumpError, match="no metric 'absent'"):
        ma.to_msaccucmp(table, tmp_path, metrics=["absent"])


@pytest.mark.parametrize(("dtype", "figures"), [("float16", "0.002,9"), ("float32", "0,0.00001")])
def test_float32_stays_so_where_other_ops_show_that_it_is(read, dtype, figures):
    header = HEADER.replace(METRICS, "RelativeEuclideanDistance,AccumulatedRelativeError")
    others = [line(n, f"op{n}", figures, dtype=dtype) for n in range(1, 6)]
    table = read(header, *(line(n, f"op{n}", "0.002,9") for n in (0, *range(6, 15))), *others)
    assert set(table["dtype"]) == {"float32", dtype}


def test_the_user_can_overrule_a_guessed_type(read):
    lines = HEADER.replace(METRICS, "RelativeEuclideanDistance"), *(line(n, f"op{n}", 0.0039) for n in range(9))
    assert "guess_dtypes=False" in read(*lines)["reason"][0]
    assert read(*lines, guess_dtypes=False).loc[0, ["dtype", "verdict"]].tolist() == ["float32", "suspect"]
