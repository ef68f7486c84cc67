"""The command's flags: msaccucmp's own, under its spellings, and ours."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from collections.abc import Callable, Sequence

from msacc_nb import __version__
from msacc_nb.tables.msaccucmp import ALGORITHMS

# A flag that means nothing without one of some others, and flags that cannot go together.
_NEEDS = {
    "compare": {
        **dict.fromkeys(("input_tensor", "output_tensor", "topn", "max_line", "ignore_single_op_result"), ("op_name",)),
        **dict.fromkeys(("range", "select", "close_fusion_rule_file"), ("fusion_rule_file",)),
    },
    "convert": dict.fromkeys(("input_tensor", "output_tensor", "shape", "custom_script_path"), ("format",)),
}
_CLASHES = (
    *(("range", "select"), ("range", "op_name"), ("select", "op_name"), ("input_tensor", "output_tensor")),
    *(("mapping", "op_name"), ("mapping", "check"), ("mapping", "min_coverage"), ("mapping", "save")),
)


def parse(words: Sequence[str]) -> Namespace:
    """Exit with status 2 and the usage if the words make no sense."""
    parser = ArgumentParser(prog="msacc-nb", description="Find the operator behind an accuracy regression.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, add_flags) in _COMMANDS.items():
        add_flags(commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."))
    options = parser.parse_args(words)
    command = commands.choices[options.command]
    given = {name for name, value in vars(options).items() if value is not None and value is not False and value != ""}
    for name, needed in _NEEDS.get(options.command, {}).items():
        if name in given and given.isdisjoint(needed):
            command.error(f"--{name} needs --{' or --'.join(needed)}")
    for first, second in _CLASHES:
        if {first, second} <= given:
            command.error(f"--{first} cannot go with --{second}")
    return options


def _between(low: int, high: int | None = None) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not (text.isdecimal() and low <= int(text) <= (int(text) if high is None else high)):
            raise ArgumentTypeError(f"{text!r} is not a whole number from {low}" + (f" to {high}" if high else " up"))
        return int(text)

    return whole_number


def _numbers(text: str) -> list[int]:
    if not re.fullmatch(r"[\s,]*([0-9]+\s*(,[\s,]*|$))+", text):
        raise ArgumentTypeError(f"{text!r} is not a list of whole numbers, such as 0,2,5")
    return list(map(int, re.findall("[0-9]+", text)))


def _range(text: str) -> tuple[int, int, int]:
    match = re.fullmatch(r"([0-9]*),(-1|[0-9]*),(0*[1-9][0-9]*|)", text.replace(" ", ""))
    if not match:
        raise ArgumentTypeError(f"{text!r} is not start,end,step, such as 1,-1,1")
    return int(match[1] or 1), int(match[2] or -1), int(match[3] or 1)


def _share(text: str) -> float:
    share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 <= share <= 1:
        raise ArgumentTypeError(f"{text!r} is not a share from 0 to 1, or from 0% to 100%")
    return share


def _output(flags: _ActionsContainer, *aliases: str) -> None:
    flags.add_argument("-out", "--output", *aliases, default="", metavar="DIR", help="default: the current folder")


def _dumps(flags: _ActionsContainer, *, required: bool = True) -> None:
    flags.add_argument("-m", "--my_dump_path", required=required, metavar="PATH", help="the run to examine")
    flags.add_argument("-g", "--golden_dump_path", required=required, metavar="PATH", help="its reference")


def _one_tensor(flags: _ActionsContainer) -> None:
    flags.add_argument("-i", "--input_tensor", type=_between(0), metavar="N", help="only this input")
    flags.add_argument("-o", "--output_tensor", type=_between(0), metavar="N", help="only this output")


def _plugins(flags: _ActionsContainer) -> None:
    about = "a folder with algorithm/alg_*.py or format_convert/convert_*.py, which are run"
    flags.add_argument("-c", "--custom_script_path", metavar="DIR", help=about)
    flags.add_argument("-v", "--version", type=int, choices=(1, 2), help="ignored: the container is recognised")


def _comparing(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("pairing").add_argument
    add("-f", "--fusion_rule_file", metavar="GRAPH", help="the model's graph (JSON, text or .om), or a folder of them")
    add("-q", "--quant_fusion_rule_file", action="append", metavar="FILE", help="AMCT's JSON or record; repeatable")
    add("-cf", "--close_fusion_rule_file", metavar="GRAPH", help="the golden's graph, built with fusion off")
    add("-ffts", action="store_true", help="compare FFTS+ slices one by one")
    add("--pairs", metavar="CSV", help="your own mapping of tensors to goldens")
    add("--rename", nargs=2, action="append", metavar=("REGEX", "TEXT"), help="rewrite op names; repeatable")
    add = parser.add_argument_group("large dumps").add_argument
    add("--step", type=_numbers, metavar="N,N", help="only these steps")
    add("--rank", type=_numbers, metavar="N,N", help="only these ranks or devices")
    add("--ops", action="append", metavar="PATTERN", help="only ops that match, such as '*attn*'; repeatable")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, or its scheduler file")
    add("--checkpoint", metavar="FILE", help="keep finished tensors here, and resume from it")
    add = parser.add_argument_group("judging").add_argument
    add("--rtol", type=float, help="relative tolerance of mismatch_ratio (default: by dtype)")
    add("--atol", type=float, help="absolute tolerance of mismatch_ratio (default: by dtype)")
    add("--baseline", metavar="RESULT", help="a known-good run's result, as the noise level")
    add("--sensitivity", type=float, help="above 1 flags more, below 1 fewer")
    add("--check", action="store_true", help="exit 1 on a suspect, an unreadable tensor or low coverage")
    about = "the share of tensors that must be compared; implies --check (default: 0.9)"
    add("--min_coverage", "--min-coverage", type=_share, metavar="SHARE", help=about)
    add("--save", metavar="FILE", help="also save the whole table, as .parquet or .csv")


def _compare(parser: ArgumentParser) -> None:
    _dumps(parser)
    _output(parser)
    _comparing(parser)
    group = parser.add_argument_group("the result CSV")
    add = group.add_argument
    numbered = ", ".join(f"{number} {name}" for number, name in enumerate(ALGORITHMS))
    add("-alg", "--algorithm", nargs="+", default=["all"], help=f"all, or names or numbers: {numbered}")
    add("-a", "--algorithm_options", default="", metavar="NAME:K=V,K=V;...", help="options for plug-in metrics")
    _plugins(group)
    add("-max", "--max_cmp_size", type=_between(0), default=0, metavar="N", help="metrics of the first N elements")
    add("-r", "--range", type=_range, metavar="START,END,STEP", help="only ops with these ids in the graph")
    add("-s", "--select", type=_numbers, metavar="ID,ID", help="only ops with these ids in the graph")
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


def _report(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("result", nargs="?", help="a stored result, ours or another tool's; -m and -g then say where its dumps are now")
    _dumps(parser, required=False)
    add("-out", "--output", "-o", default="", metavar="PATH", help="an .html file, or a folder for report_*.html")
    add("--title", help="the page's heading")
    add("--no_values", "--no-values", action="store_true", help="embed no tensor values")
    add("--paths", action="store_true", help="keep absolute paths in the page")
    _comparing(parser)


def _convert(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-d", "--dump_file", required=True, metavar="PATH", help="a file, files joined by commas, or a folder")
    _output(parser)
    add("-t", "--type", choices=("npy", "bin", "msnpy", "pt"), default="npy", help="default: npy")
    add("-f", "--format", metavar="LAYOUT", help="convert to this layout, such as NCHW; by default, as stored")
    add("-s", "--shape", type=_numbers, metavar="N,N", help="the logical shape, if the header lacks it")
    _one_tensor(parser)
    _plugins(parser)


def _overflow(parser: ArgumentParser) -> None:
    parser.add_argument("-d", "--dump_path", required=True, metavar="DIR", help="a dump with overflow records")
    _output(parser)
    parser.add_argument("-n", "--top_n", type=_between(1), default=1, metavar="N", help="how many records (1)")


def _file_compare(parser: ArgumentParser) -> None:
    _dumps(parser)
    _output(parser)


def _advisor(parser: ArgumentParser) -> None:
    parser.add_argument("-i", "--input_file", required=True, metavar="RESULT", help="a result file")
    parser.add_argument("-input_nodes", default="", metavar="NAME;NAME", help="the model's inputs")
    parser.add_argument("-o", "--out_path", "-out", metavar="DIR", help="write advisor_summary.txt here")


_COMMANDS = {
    "compare": ("compare a run with its golden, and say where error starts", _compare),
    "report": ("write one HTML page, from dumps or from a stored result", _report),
    "convert": ("turn GE dump files into .npy, .bin or .pt files", _convert),
    "overflow": ("explain a dump's overflow records", _overflow),
    "file_compare": ("compare two files of one tensor each", _file_compare),
    "advisor": ("give msaccucmp's three lines of advice on a result file", _advisor),
}
