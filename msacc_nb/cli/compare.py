"""`msacc-nb compare`."""

import os
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import msacc_nb
from msacc_nb.cli import comparing
from msacc_nb.cli.comparing import conclude
from msacc_nb.compat.chosen_ops import ChosenOps, has_several_models, last_steps, name_pattern
from msacc_nb.compat.commands.compare import print_metrics, write_mapping, write_results
from msacc_nb.compat.commands.single_op import describe_one_tensor
from msacc_nb.compat.plugins.algorithms import Algorithms
from msacc_nb.compat.plugins.converters import Converters
from msacc_nb.errors import DumpError, PathNotFoundError
from msacc_nb.readers.dump import Dump
from msacc_nb.tables import completed
from msacc_nb.writers.console import complain
from msacc_nb.writers.folders import output_folder


def run(options: Namespace) -> int:
    comparing.check_paths(options)
    dumps = [options.my_dump_path, options.golden_dump_path]
    folder = output_folder(options.output, dumps)
    algorithms, converters, graphs = Algorithms(options), Converters(options.custom_script_path), ChosenOps(options)
    arguments = comparing.pairing(options)
    if options.fusion_rule_file:
        arguments["graph"] = graphs.models  # parsed once
    if options.op_name:
        arguments["op"] = list(map(name_pattern, [options.op_name, *graphs.producers([options.op_name])]))
    actual, golden = _actual(options, graphs, arguments), comparing.side(options, options.golden_dump_path)
    if options.mapping:
        write_mapping(folder, graphs, _paired(actual, golden, arguments), has_several_models(options))
        return 0
    with TemporaryDirectory() as scratch:
        if converters and options.model:
            raise DumpError(
                "Format converters (-c) need a golden dump. Make one with record_onnx(), and pass it as -g."
            )
        if converters:
            tensors = msacc_nb.read_dump(actual, step=options.step, rank=options.rank, op=arguments["op"])
            actual = converters.applied(tensors, msacc_nb.pair(actual, golden, **arguments), Path(scratch))
        table = graphs.narrowed(comparing.compared(options, actual, golden, arguments))
        if options.op_name:
            table = describe_one_tensor(options, table, graphs, folder)
        elif all(path and os.path.isfile(os.path.expanduser(path)) for path in dumps):
            print_metrics(table, algorithms)
        else:
            write_results(options, folder, graphs, table, algorithms)
    comparing.save(options, table)
    return conclude(options, table)


def _actual(options: Namespace, graphs: ChosenOps, arguments: dict[str, Any]) -> Dump:
    actual = comparing.side(options, options.my_dump_path)
    takes_last_step = has_several_models(options) and not options.step
    if not (graphs.is_narrowed or takes_last_step):
        return actual
    tensors = msacc_nb.read_dump(actual, step=options.step, rank=options.rank, op=arguments["op"])
    tensors = graphs.narrowed(last_steps(tensors) if takes_last_step else tensors, with_producers=True)
    if graphs.narrowed(tensors).empty and not options.mapping:
        raise DumpError(f"{options.my_dump_path} has no dump of the ops that -r or -s chose. Choose others.")
    return tensors


def _paired(actual: Dump, golden: Dump, arguments: dict[str, Any]) -> pd.DataFrame:
    """The mapping is what one turns to when nothing matches, so that is no error here."""
    try:
        return completed(msacc_nb.pair(actual, golden, **arguments))
    except DumpError as error:
        if arguments["graph"] is None or isinstance(error, PathNotFoundError):
            raise
        complain(f"{error}\nThe mapping lists the graph's ops only.")
        return completed(pd.DataFrame({"tensor": []}))
