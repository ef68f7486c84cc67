"""The commands, and our own flags beside msaccucmp's."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence

from msacc_nb import __version__
from msacc_nb.compat import flags

_REPLAY_NEEDS = dict.fromkeys(("inputs", "model_run"), ("model",))
_NOT_WITH_MODEL = ("golden_dump_path", "mapping", "result", "close_fusion_rule_file")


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
    if options.command == "compare" and given.isdisjoint(("golden_dump_path", "model")):
        command.error("one of the arguments -g/--golden_dump_path --model is required")
    for name, needed in (flags.NEEDS.get(options.command, {}) | _REPLAY_NEEDS).items():
        if name in given and given.isdisjoint(needed):
            command.error(f"--{name} needs --{' or --'.join(needed)}")
    for first, second in (*flags.CLASHES, *(("model", name) for name in _NOT_WITH_MODEL)):
        if {first, second} <= given:
            command.error(f"--{first} cannot go with --{second}")
    return options


def _share(text: str) -> float:
    share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 <= share <= 1:
        raise ArgumentTypeError(f"{text!r} is not a share from 0 to 1, or from 0% to 100%")
    return share


def _precision(text: str) -> tuple[str, str]:
    pattern, _, dtype = text.rpartition("=")
    return pattern or "*", dtype


def _comparing(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("replay, in place of -g").add_argument
    add("--model", metavar="ONNX", help="measure each op's own error against this reference model")
    about = "its inputs, in order or by name: .npy, or raw .bin (default: those in the dump)"
    add("--inputs", nargs="+", metavar="[NAME=]FILE", help=about)
    add("--model_run", "--model-run", metavar="DIR", help="keep the model's own run in this new folder")
    add = parser.add_argument_group("pairing").add_argument
    add("-f", "--fusion_rule_file", metavar="GRAPH", help="the model's graph (JSON, text or .om), or a folder of them")
    add("-q", "--quant_fusion_rule_file", action="append", metavar="FILE", help="AMCT's JSON or record; repeatable")
    add("-cf", "--close_fusion_rule_file", metavar="GRAPH", help="the golden's graph, built with fusion off")
    add("-ffts", action="store_true", help="compare FFTS+ slices one by one")
    add("--pairs", metavar="FILE", help="your own mapping of tensors to goldens: a CSV, or msprobe's YAML")
    add("--rename", nargs=2, action="append", metavar=("REGEX", "TEXT"), help="rewrite op names; repeatable")
    add = parser.add_argument_group("large dumps").add_argument
    add("--step", type=flags.whole_numbers, metavar="N,N", help="only these steps")
    add("--rank", type=flags.whole_numbers, metavar="N,N", help="only these ranks or devices")
    add("--ops", action="append", metavar="PATTERN", help="only ops that match, such as '*attn*'; repeatable")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, or its scheduler file")
    add("--checkpoint", metavar="FILE", help="keep finished tensors here, and resume from it")
    add = parser.add_argument_group("judging").add_argument
    add("--rtol", type=float, help="relative tolerance of mismatch_ratio (default: by dtype)")
    add("--atol", type=float, help="absolute tolerance of mismatch_ratio (default: by dtype)")
    add("--baseline", metavar="RESULT", help="a known-good run's result, as the noise level")
    add("--sensitivity", type=float, help="above 1 flags more, below 1 fewer")
    about = "narrow arithmetic that the dtypes do not show, such as int8 or '*_proj=float8_e4m3fn'; repeatable"
    add("--precision", action="append", type=_precision, metavar="[PATTERN=]DTYPE", help=about)
    add(
        "--check", action="store_true", help="exit 1 on a suspect, on what is unreadable or missing, or on low coverage"
    )
    add("--allow_missing", "--allow-missing", action="store_true", help="let the run lack tensors, steps or ranks")
    about = "the share of tensors that must be judged, missing ones included; implies --check (default: 0.9)"
    add("--min_coverage", "--min-coverage", type=_share, metavar="SHARE", help=about)
    add("--save", metavar="FILE", help="also save the whole table, as .parquet or .csv")


def _compare(parser: ArgumentParser) -> None:
    flags.add_compare(parser)
    _comparing(parser)


def _report(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("result", nargs="?", help="a stored result, ours or another tool's; -m and -g then say where its dumps are now")
    flags.add_dumps(parser, required=())
    add("-out", "--output", "-o", default="", metavar="PATH", help="an .html file, or a folder for report_*.html")
    add("--title", help="the page's heading")
    add("--no_values", "--no-values", action="store_true", help="embed no tensor values")
    add("--paths", action="store_true", help="keep absolute paths in the page")
    _comparing(parser)


_COMMANDS = {
    "compare": ("compare a run with its golden, and say where error starts", _compare),
    "report": ("write one HTML page, from dumps or from a stored result", _report),
    "convert": ("turn GE dump files into .npy, .bin or .pt files", flags.add_convert),
    "overflow": ("explain a dump's overflow records", flags.add_overflow),
    "file_compare": ("compare two files of one tensor each", flags.add_file_compare),
    "advisor": ("give msaccucmp's three lines of advice on a result file", flags.add_advisor),
}
