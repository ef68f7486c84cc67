"""The command lines that both tools run, and the reason for each difference, by a pattern for its cell."""

from benchmarks.parity import dumps

_COMPARE = "compare -m device -g golden -f graph.json"

EVERYWHERE = {"CompareFailReason$": "reasons are in our words"}

_LOGICAL_SHAPE = "Shape is the logical shape"
_KNOWN_TYPE = "a failed row keeps its dtype"
_NETWORK = {r"part_.:output:0 Shape": _LOGICAL_SHAPE, r"no_golden:output:0 DataType": _KNOWN_TYPE}
_LAYOUTS = {
    r" (nc1hwc0_nd|z_matrix):": "msaccucmp compares padding",
    r" (nz_batched|nz_c0_32|zz|z_3d):": "msaccucmp cannot untile it",
}
_DTYPES = {
    " Shape": _LOGICAL_SHAPE,
    "(bfloat16|float8).* DataType": "DataType is the dumped type",
    " bool:": "bool has every metric",
}
_EDGES = {
    " scalar:.*Cosine": "a scalar has a true cosine",
    " huge:": "sums are in float64",
    " zero_(golden|actual):.*(Cosine|Euclidean)": "one side all zero fails",
    " (nan_golden|strays|inf_and_nan):": "a stray NaN or inf spoils every metric, and inf is overflow",
    " mask:": "the same infinity on both sides is equal",
    " shapes:.*DataType": _KNOWN_TYPE,
    " wide:": "integers are exact",
}
_NO_GRAPH = {"conv:output:0 Shape": _LOGICAL_SHAPE, "only_": "a tensor with no partner keeps its name, type and shape"}
_CONVERTED = {
    "nz_batched": "batch axes stay apart",
    r"Op\.(nz_c0_32|zz|z_hwcn|z_matrix)\.|convert_failed": "msaccucmp cannot untile it",
}

CASES = [
    ("network", dumps.network, _COMPARE, _NETWORK),
    (
        "advisor",
        dumps.network,
        f"{_COMPARE} -advisor",
        _NETWORK | {"advisor_summary.txt line 3": "the advice names the tensor"},
    ),
    ("-alg numbers", dumps.network, f"{_COMPARE} -alg 3 0 5", _NETWORK),
    ("-alg names", dumps.network, f"{_COMPARE} -alg MaxAbsoluteError,4", _NETWORK),
    ("-max", dumps.network, f"{_COMPARE} -max 7", _NETWORK),
    ("-r", dumps.network, f"{_COMPARE} -r 1,9,4", {"part_.:output:0 Shape": _LOGICAL_SHAPE}),
    ("-s", dumps.network, f"{_COMPARE} -s 0,3", {}),
    ("-map", dumps.network, f"{_COMPARE} -map", {}),
    ("metric plug-in", dumps.network, f"{_COMPARE} -c algorithm -alg 0,Mine -a Mine:factor=2", _NETWORK),
    ("layout plug-in", dumps.network, f"{_COMPARE} -c format", _NETWORK),
    ("-op", dumps.network, f"{_COMPARE} -op net/conv -n 5", {}),
    ("-op input", dumps.network, f"{_COMPARE} -op net/conv -i 0 -n 5", {}),
    ("-op NHWC", dumps.network, f"{_COMPARE} -op nhwc -n 5", {}),
    ("-op matrix", dumps.network, f"{_COMPARE} -op fc -n 5", {}),
    ("-op filter", dumps.layouts, f"{_COMPARE} -op z_hwcn -n 5", {}),
    ("-op 3-D", dumps.layouts, f"{_COMPARE} -op ndc1hwc0 -n 5", {}),
    (
        "-op NaN",
        dumps.edges,
        f"{_COMPARE} -op strays",
        {"strays_output_0_": "NaN and inf are shown, and no element is lost"},
    ),
    ("layouts", dumps.layouts, _COMPARE, _LAYOUTS),
    ("dtypes", dumps.dtypes, _COMPARE, _DTYPES),
    ("edge values", dumps.edges, f"{_COMPARE} -overflow_detection", _EDGES),
    ("no graph", dumps.two_devices, "compare -m device -g golden", _NO_GRAPH),
    (
        "batch",
        dumps.batch,
        "compare -m device/20260101000000 -g golden -f graphs",
        {"^0_main_(9|10)_": "step 10 is later than step 9"},
    ),
    ("convert", dumps.dtypes, "convert -d device", {"float8.* dtype": "float8 widens to float32"}),
    (
        "convert bin",
        dumps.dtypes,
        "convert -d device -t bin",
        {"bfloat16|float8": "the name gives the type of the bytes"},
    ),
    ("convert msnpy", dumps.network, "convert -d device -t msnpy", {}),
    ("convert buffers", dumps.buffers, "convert -d device", {}),
    ("convert NCHW", dumps.layouts, "convert -d device -f NCHW", _CONVERTED),
    ("convert ND bin", dumps.layouts, "convert -d device/Op.nz.3.1.1760000000000003 -f ND -t bin -o 0", {}),
    (
        "convert FRACTAL_Z",
        dumps.filters,
        "convert -d device -f FRACTAL_Z",
        {"w1": "msaccucmp cuts the tiles to the logical shape"},
    ),
    ("convert plug-in", dumps.network, "convert -d device/Op.net_conv.3.1.1760000000000003 -f NCHW -c format", {}),
    ("overflow", dumps.overflow, "overflow -d device -n 2", {}),
    ("file_compare", dumps.files, "file_compare -m a.npy -g b.npy", {}),
]
