"""msaccucmp's flags, under its spellings."""

import re
from argparse import ArgumentParser, ArgumentTypeError, _ActionsContainer
from collections.abc import Callable

from msacc_nb.readers.msaccucmp.words import ALGORITHMS

# A flag that means nothing without one of some others, and flags that cannot go together.
NEEDS = {
    "compare": {
        **dict.fromkeys(("input_tensor", "output_tensor", "topn", "max_line", "ignore_single_op_result"), ("op_name",)),
        **dict.fromkeys(("range", "select", "close_fusion_rule_file"), ("fusion_rule_file",)),
    },
    "convert": dict.fromkeys(("input_tensor", "output_tensor", "shape", "custom_script_path"), ("format",)),
}
CLASHES = (
    *(("range", "select"), ("range", "op_name"), ("select", "op_name"), ("input_tensor", "output_tensor")),
    *(("mapping", "op_name"), ("mapping", "check"), ("mapping", "min_coverage"), ("mapping", "save")),
)


def _between(low: int, high: int | None = None) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not (text.isdecimal() and low <= int(text) <= (int(text) if high is None else high)):
            raise ArgumentTypeError(f"{text!r} is not a whole number from {low}" + (f" to {high}" if high else " up"))
        return int(text)

    return whole_number


def whole_numbers(text: str) -> list[int]:
    if not re.fullmatch(r"[\s,]*([0-9]+\s*(,[\s,]*|$))+", text):
        raise ArgumentTypeError(f"{text!r} is not a list of whole numbers, such as 0,2,5")
    return list(map(int, re.findall("[0-9]+", text)))


def _range(text: str) -> tuple[int, int, int]:
    match = re.fullmatch(r"([0-9]*),(-1|[0-9]*),(0*[1-9][0-9]*|)", text.replace(" ", ""))
    if not match:
        raise ArgumentTypeError(f"{text!r} is not start,end,step, such as 1,-1,1")
    return int(match[1] or 1), int(match[2] or -1), int(match[3] or 1)


def _output(flags: _ActionsContainer, *aliases: str) -> None:
    flags.add_argument("-out", "--output", *aliases, default="", metavar="DIR", help="default: the current folder")


def add_dumps(flags: _ActionsContainer, *, required: tuple[str, ...] = ("-m", "-g")) -> None:
    flags.add_argument("-m", "--my_dump_path", required="-m" in required, metavar="PATH", help="the run to examine")
    flags.add_argument("-g", "--golden_dump_path", required="-g" in required, metavar="PATH", help="its reference")


def _one_tensor(flags: _ActionsContainer) -> None:
    flags.add_argument("-i", "--input_tensor", type=_between(0), metavar="N", help="only this input")
    flags.add_argument("-o", "--output_tensor", type=_between(0), metavar="N", help="only this output")


def _plugins(flags: _ActionsContainer) -> None:
    about = "a folder with algorithm/alg_*.py or format_convert/convert_*.py, which are run"
    flags.add_argument("-c", "--custom_script_path", metavar="DIR", help=about)
    flags.add_argument("-v", "--version", type=int, choices=(1, 2), help="ignored: the container is recognised")


def add_compare(parser: ArgumentParser) -> None:
    add_dumps(parser, required=("-m",))
    _output(parser)
    group = parser.add_argument_group("the result CSV")
    add = group.add_argument
    numbered = ", ".join(f"{number} {name}" for number, name in enumerate(ALGORITHMS))
    add("-alg", "--algorithm", nargs="+", default=["all"], help=f"all, or names or numbers: {numbered}")
    add("-a", "--algorithm_options", default="", metavar="NAME:K=V,K=V;...", help="options for plug-in metrics")
    _plugins(group)
    add("-max", "--max_cmp_size", type=_between(0), default=0, metavar="N", help="metrics of the first N elements")
    add("-r", "--range", type=_range, metavar="START,END,STEP", help="only ops with these ids in the graph")
    add("-s", "--select", type=whole_numbers, metavar="ID,ID", help="only ops with these ids in the graph")
    add("-overflow_detection", action="store_true", help="add the OverFlow column")
    add("-advisor", action="store_true", help="write advisor_summary.txt; implies -overflow_detection")
    add("-map", "--mapping", action="store_true", help="write mapping_*.csv and compare nothing")
    add("-p", "--post_process", type=int, choices=(0, 1), help="ignored: it applies to .h5 dumps, which are not read")
    group = parser.add_argument_group("one tensor, element by element")
    group.add_argument("-op", "--op_name", metavar="NAME", help="the op; its output 0 by default")
    _one_tensor(group)
    group.add_argument("-n", "--topn", type=_between(1, 10_000), metavar="N", help="worst elements to list (20)")
    group.add_argument("-ml", "--max_line", type=_between(1), metavar="N", help="elements a file (1000000)")
    group.add_argument("--ignore_single_op_result", action="store_true", help="do not list every element")


def add_convert(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-d", "--dump_file", required=True, metavar="PATH", help="a file, files joined by commas, or a folder")
    _output(parser)
    add("-t", "--type", choices=("npy", "bin", "msnpy", "pt"), default="npy", help="default: npy")
    add("-f", "--format", metavar="LAYOUT", help="convert to this layout, such as NCHW; by default, as stored")
    add("-s", "--shape", type=whole_numbers, metavar="N,N", help="the logical shape, if the header lacks it")
    _one_tensor(parser)
    _plugins(parser)


def add_overflow(parser: ArgumentParser) -> None:
    parser.add_argument("-d", "--dump_path", required=True, metavar="DIR", help="a dump with overflow records")
    _output(parser)
    parser.add_argument("-n", "--top_n", type=_between(1), default=1, metavar="N", help="how many records (1)")


def add_file_compare(parser: ArgumentParser) -> None:
    add_dumps(parser)
    _output(parser)


def add_advisor(parser: ArgumentParser) -> None:
    parser.add_argument("-i", "--input_file", required=True, metavar="RESULT", help="a result file")
    parser.add_argument("-input_nodes", default="", metavar="NAME;NAME", help="the model's inputs")
    parser.add_argument("-o", "--out_path", "-out", metavar="DIR", help="write advisor_summary.txt here")
