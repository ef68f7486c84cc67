"""`msacc-nb report`."""

from argparse import Namespace
from pathlib import Path

import pandas as pd

import msacc_nb
from msacc_nb.cli import comparing
from msacc_nb.cli.comparing import conclude
from msacc_nb.compat.files.writing import stamped
from msacc_nb.errors import DumpError
from msacc_nb.readers.dump import selection_of
from msacc_nb.writers.console import say
from msacc_nb.writers.folders import output_folder


def run(options: Namespace) -> int:
    dumps = [options.my_dump_path, options.golden_dump_path]
    if not (options.result or (dumps[0] and (dumps[1] or options.model))):
        raise DumpError("Pass a stored result, or two dumps with -m and -g, or one with -m and --model.")
    comparing.check_paths(options)
    named = Path(options.output)
    is_file = named.suffix.lower() in (".html", ".htm")
    folder = output_folder(str(named.parent) if is_file else options.output, dumps)
    table = _stored(options) if options.result else _fresh(options)
    path = folder / named.name if is_file else stamped(folder, "report_", ".html")
    msacc_nb.to_html(table, path, title=options.title, values=not options.no_values, paths=options.paths)
    say(f"Wrote {path}")
    comparing.save(options, table)
    return conclude(options, table)


def _fresh(options: Namespace) -> pd.DataFrame:
    actual, golden = (comparing.side(options, path) for path in (options.my_dump_path, options.golden_dump_path))
    return comparing.compared(options, actual, golden, comparing.pairing(options))


def _stored(options: Namespace) -> pd.DataFrame:
    table = msacc_nb.read_result(options.result, graph=options.fusion_rule_file or None)
    if options.my_dump_path or options.golden_dump_path:
        table = msacc_nb.relocate(table, options.my_dump_path, options.golden_dump_path)
    chosen = selection_of(options.step, options.rank, options.ops)
    cells = (table[name].to_numpy(object, na_value=None) for name in ("step", "rank", "op"))
    keep = [chosen.has_place(step, rank) and chosen.has_op(op) for step, rank, op in zip(*cells, strict=True)]
    return comparing.judged(options, table[pd.Series(keep, table.index, bool)])
