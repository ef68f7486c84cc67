"""Every column of a tensor or comparison table, declared once: what it holds, what it means and who uses it."""

from enum import Enum, Flag, StrEnum, auto
from typing import NamedTuple

from msacc_nb.core.metrics import FACTS, FLAGS, METRICS

Holds = Enum("Holds", "TEXT OPTIONAL_TEXT FLOAT INTEGER OPTIONAL_INTEGER FLAG SHAPE NAMES ANYTHING")
"""A CSV file does not say. An empty TEXT is "", and an empty OPTIONAL_TEXT is None."""
TEXT, OPTIONAL_TEXT, FLOAT, INTEGER, OPTIONAL_INTEGER, FLAG, SHAPE, NAMES, ANYTHING = Holds


class Status(StrEnum):
    COMPARED, UNMATCHED, MISSING, ERROR = "compared", "unmatched", "missing", "error"


class Verdict(StrEnum):
    OK, AFFECTED, SUSPECT, UNKNOWN = "ok", "affected", "suspect", "unknown"


class Basis(StrEnum):
    VALUES, STATISTICS, CHECKSUM, ARGUMENT, RESULT = "values", "statistics", "checksum", "argument", "result"


class Edges(StrEnum):
    GRAPH, BRIDGED, INPUTS, ORDER, NONE = "graph", "bridged", "inputs", "order", "none"


class OrderedBy(StrEnum):
    COUNTER, GRAPH, GOLDEN = "counter", "graph", "golden"
    TIMES, NUMBERS, UNKNOWN = "times", "numbers", "unknown"


class Relation(StrEnum):
    ONE_TO_ONE, MANY_TO_ONE, ONE_TO_MANY, MANY_TO_MANY = "one-to-one", "many-to-one", "one-to-many", "many-to-many"
    L1_FUSION, INSERTED, GIVEN, NOT_RUN = "l1-fusion", "inserted", "given", "not-run"


class Change(StrEnum):
    REGRESSED, IMPROVED, SAME, ADDED, REMOVED = "regressed", "improved", "same", "added", "removed"


class Use(Flag):
    ALWAYS = auto()  # every comparison table has it, in the order of declaration
    TWIN = auto()  # a comparison also has the golden's, as golden_NAME
    OWN = auto()  # it describes the actual tensor alone, so it still holds if the row is compared again
    SPENT = auto()  # only pairing needs it, so a comparison does not have it
    HIDDEN = auto()  # it serves `judge` or loading, and means nothing to a reader
    NO_METRIC = auto()  # a number that is not worth a plot
    OP_NAME = auto()  # it may look like a path, and is none


ALWAYS, TWIN, OWN, SPENT, HIDDEN, NO_METRIC, OP_NAME = Use
_BASIC = ALWAYS | OWN
_HEADLINES = ("rel_l2_error", "cosine", "max_abs_error")


class Column(NamedTuple):
    name: str
    holds: Holds
    meaning: str
    use: Use = Use(0)
    words: type[StrEnum] | None = None


_DECLARED = (
    # pandas shows only the first and last few columns of a wide table, so the answer comes first.
    Column("tensor", TEXT, "op:io:slot, with #n after the op for its later runs", _BASIC | OP_NAME),
    Column("op_type", TEXT, "the op's type, if the dump or a graph says", _BASIC),
    Column("verdict", TEXT, "whether error starts here", ALWAYS, Verdict),
    Column("status", TEXT, "whether it has a golden that it can be compared with", ALWAYS, Status),
    *(Column(name, FLOAT, "a metric of the pair", ALWAYS) for name in _HEADLINES),
    Column("dtype", OPTIONAL_TEXT, "the element type", _BASIC),
    Column("shape", SHAPE, "the logical shape", _BASIC),
    Column("op", TEXT, "the op's name", _BASIC | OP_NAME),
    Column("io", TEXT, "input or output", _BASIC),
    Column("slot", INTEGER, "which input or output", _BASIC | NO_METRIC),
    Column("run", INTEGER, "which run of the op in this step", _BASIC | NO_METRIC),
    Column("order", INTEGER, "the position in execution order", _BASIC | NO_METRIC),
    Column("scope", TEXT, "the model, compiler pass or kernel case", _BASIC),
    Column("step", OPTIONAL_INTEGER, "the iteration", _BASIC | NO_METRIC),
    Column("rank", OPTIONAL_INTEGER, "the process or device", _BASIC | NO_METRIC),
    Column("layout", OPTIONAL_TEXT, "the layout on disk", _BASIC),
    Column("golden_tensor", OPTIONAL_TEXT, "the golden's name", ALWAYS | OP_NAME),
    Column("golden_dtype", OPTIONAL_TEXT, "its element type", ALWAYS),
    Column("golden_shape", SHAPE, "its logical shape, or that of the part compared", ALWAYS),
    Column("upstream", NAMES, "the dumped tensors that feed it", ALWAYS | OP_NAME),
    Column("edges", TEXT, "how `upstream` is known", ALWAYS, Edges),
    Column("upstream_error", FLOAT, "the worst relative error among those tensors", ALWAYS),
    Column("basis", TEXT, "what was compared", ALWAYS, Basis),
    *(Column(name, FLOAT, "what counts as a mismatch", ALWAYS | NO_METRIC) for name in ("rtol", "atol")),
    *(Column(name, FLOAT, "a metric of the pair", ALWAYS) for name in METRICS if name not in _HEADLINES),
    *(Column(name, FLOAT, "a fact of the error", ALWAYS) for name in FACTS),
    *(Column(name, FLAG, "values left the dtype's range", ALWAYS) for name in FLAGS),
    Column("path", OPTIONAL_TEXT, "the file that holds the values", _BASIC | TWIN),
    Column("offset", INTEGER, "the byte at which they start", _BASIC | NO_METRIC),
    Column("storage", OPTIONAL_TEXT, "whatever else loading needs, as JSON", _BASIC | HIDDEN),
    Column("golden_path", OPTIONAL_TEXT, "the golden's file", ALWAYS),
    Column("golden_offset", INTEGER, "the byte at which the compared values start", ALWAYS | NO_METRIC),
    Column("golden_layout", OPTIONAL_TEXT, "its layout on disk", ALWAYS),
    Column("golden_storage", OPTIONAL_TEXT, "whatever else loading it needs", ALWAYS | HIDDEN),
    Column("fingerprint", OPTIONAL_TEXT, "a hash of the values that were compared", ALWAYS | HIDDEN),
    Column("golden_fingerprint", OPTIONAL_TEXT, "the same for the golden", ALWAYS | HIDDEN),
    Column("causes", TEXT, "what was found, as JSON of codes with their numbers", ALWAYS | HIDDEN),
    Column("reason", TEXT, "why it was not compared, or what was assumed", ALWAYS),
    # What a dump without values recorded.
    Column("address", OPTIONAL_INTEGER, "where it lay in the device's memory", OWN | TWIN | NO_METRIC),
    *(Column(name, FLOAT, "a recorded statistic", OWN | TWIN) for name in ("min", "max", "mean", "l2_norm")),
    *(Column(name, FLOAT, "a recorded count, or at least that", TWIN) for name in ("nan_count", "inf_count")),
    Column("checksum", OPTIONAL_TEXT, "a recorded hash of the bytes", OWN | TWIN),
    Column("value", OPTIONAL_TEXT, "a scalar argument, as text", OWN | TWIN),
    Column("decimals", FLOAT, "how many the statistics were printed with, if that is fixed", OWN | TWIN),
    # What a reader or a graph may add.
    Column("ordered_by", OPTIONAL_TEXT, "what `order` rests on, if the dump does not record it", OWN, OrderedBy),
    Column("origins", NAMES, "the ops of the original model that the op was made from", OP_NAME),
    Column("relation", TEXT, "how the compiler fused it", words=Relation),
    Column("op_attributes", TEXT, "the op's attributes, as JSON"),
    Column("golden_op_attributes", TEXT, "those of the golden's op"),
    *(Column(f"quant_{name}", FLOAT, "x = (q - offset) * scale", NO_METRIC) for name in ("scale", "offset")),
    Column("quant_factors", TEXT, "the same by channel or by group, as JSON", HIDDEN),
    Column("golden_view", TEXT, "how the golden is made from the tensors in `golden_tensor`: t0, t1 and so on"),
    Column("view", TEXT, "the same for the actual, from the row's own tensor or those in `parts`"),
    Column("parts", TEXT, "the actual tensors that were added up for it", OP_NAME),
    Column("caveat", TEXT, "why it may differ in a healthy run"),
    Column("label", OPTIONAL_TEXT, "what the framework calls the slot"),
    Column("source", OPTIONAL_TEXT, "the user's source line"),
    Column("parent", OPTIONAL_TEXT, "the module call that encloses it", OP_NAME),
    Column("direction", OPTIONAL_TEXT, "forward, backward or parameters_grad"),
    Column("tile_start", SHAPE, "its place in a larger tensor", OWN),
    Column("stray", FLAG, "it is none of an op's tensors. A tensor table says why"),
    Column("passed_over", OPTIONAL_TEXT, "in the first row: the files that need no comparison"),
    Column("absent", OPTIONAL_TEXT, "in the first row: the golden's steps and ranks that the run lacks"),
    *(Column(name, OPTIONAL_INTEGER, "the device's number", OWN | NO_METRIC) for name in ("task_id", "stream_id")),
    Column("blockdim", OPTIONAL_INTEGER, "the number of cores that shared the output", NO_METRIC),
    Column("operand_files", ANYTHING, "the names of a kernel case's input files"),
    Column("graph", OPTIONAL_INTEGER, "MindSpore's number for its graph"),
    Column("value_name", ANYTHING, "the ONNX value that it holds"),
    Column("msprobe_name", OPTIONAL_TEXT, "the name that msprobe's results use", OP_NAME),
    *(Column(f"msprobe_{name}", OPTIONAL_TEXT, "from msprobe's result file") for name in ("result", "message")),
    Column("buffer", OPTIONAL_INTEGER, "PyPTO's number for the tensor that it is part of"),
    Column("is_result", ANYTHING, "it is an output of the whole PyPTO program"),
    Column("pypto_result", OPTIONAL_TEXT, "PyPTO's own verdict"),
    Column("result_index", OPTIONAL_INTEGER, "the Index in msaccucmp's result file"),
    # What a reader tells pairing.
    Column("file_safe", FLAG, "`op` is spelt as in a file name", SPENT),
    Column("error", TEXT, "why it cannot be read", SPENT),
    Column("note", TEXT, "what the reader had to assume", SPENT),
    Column("excuse", TEXT, "why it may have no comparable values", SPENT),
    Column("origin", TEXT, "the golden tensor that the dump itself names", SPENT),
    Column("alias", TEXT, "a key that pairs it in place of its name", SPENT),
    Column("alias_rule", TEXT, "the words that `reason` then uses", SPENT),
    Column("bare_name", TEXT, "its op's name, if the numbers in its file's name are part of that", SPENT),
    Column("member", TEXT, "its key in a file that holds several tensors", SPENT),
    Column("written", OPTIONAL_INTEGER, "when its file was written", SPENT),
    Column("call_sequence", TEXT, "a checksum of the names of all its process's calls, in order", SPENT),
    Column("dumper", TEXT, "which of a tool's dumpers wrote it", SPENT),
    # What diagnosis adds.
    Column("padded", FLOAT, "how many elements lie at padded positions, which are not judged", NO_METRIC),
    Column("estimated_error", FLOAT, "the relative error that statistics suggest"),
    Column("noise", FLOAT, "the relative error that rounding explains"),
    Column("score", FLOAT, "a suspect's rank"),
    Column("kind", TEXT, "the error's structure, in a word"),
    Column("evidence", TEXT, "the same in a sentence"),
    Column("remark", TEXT, "what `evidence` says whatever the verdict"),
    Column("error_source", TEXT, "the suspect whose error it inherits"),
    *(Column(name, FLOAT, "error over what is explained", HIDDEN) for name in ("excess", "inherited_excess")),
    Column("score_cap", FLOAT, "the most that `score` may be", HIDDEN),
    *(Column(name, TEXT, "`kind` and `evidence` if suspect", HIDDEN) for name in ("pattern", "pattern_evidence")),
    # What a replay adds.
    Column("local_error", FLOAT, "the row against what the reference computes from the actual's upstream values"),
    Column("local_noise", FLOAT, "the same for the reference in the actual's precision"),
    Column("impact", FLOAT, "the share of the error in the model's output that the row's own error causes"),
    Column("local_path", OPTIONAL_TEXT, "the file that holds what the reference computed", HIDDEN),
    Column("local_offset", INTEGER, "the byte at which that starts", HIDDEN),
    Column("local_dtype", OPTIONAL_TEXT, "its element type", HIDDEN),
    Column("local_shape", SHAPE, "its shape", HIDDEN),
    # What other tables and the explorer add.
    Column("counted", ANYTHING, "in a row that diagnosis reads: the positions that are no padding"),
    Column("change", ANYTHING, "how it compares with the build before", words=Change),
    Column("inputs", ANYTHING, "the tensors that feed an op of a graph", OP_NAME),
    *(Column(name, ANYTHING, "a number in a graph, or in view", NO_METRIC) for name in ("id", "group", "position")),
)

_TWINS = (Column(f"golden_{c.name}", c.holds, c.meaning, c.use & NO_METRIC) for c in _DECLARED if TWIN in c.use)
COLUMNS = {column.name: column for column in _DECLARED}
COLUMNS |= {twin.name: twin for twin in _TWINS if twin.name not in COLUMNS}

KEY = ("scope", "step", "rank", "tensor")
"""These identify a row, in every table."""
STORED = {name: c.holds for name, c in COLUMNS.items() if SPENT not in c.use and c.holds is not ANYTHING}
"""What the columns of a stored comparison are read back as. Any other is the user's own."""


def columns_for(use: Use) -> tuple[str, ...]:
    return tuple(name for name, column in COLUMNS.items() if use in column.use)


def declared(name: str) -> str:
    """The name, which must be a column's: a misspelt one would otherwise read as a column that is absent."""
    if name not in COLUMNS:
        raise KeyError(f"{name!r} is no column. Declare it in tables/schema.py.")
    return name
