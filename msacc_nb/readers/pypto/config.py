"""`read_pypto_config`: the switches that each compiler pass ends up with."""

import json
import os
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from typing import Any

import pandas as pd

from msacc_nb.errors import DumpError
from msacc_nb.readers.common.text import PathLike, read_json
from msacc_nb.readers.pypto.folders import RUNDATA, read_rundata

ANY_PASS = "*"

_SECTIONS = ("global", "pass", "runtime", "host", "codegen", "operation", "verify", "debug")
_FILE_NAME = "tile_fwk_config.json"
_MAX_CONFIG_BYTES = 10 << 20
_MAX_DEPTH = 16
_BUILT_IN = {
    **dict.fromkeys(("print_graph", "print_program", "dump_graph", "dump_pass_time_cost", "pre_check"), False),
    **dict.fromkeys(("post_check", "expected_value_check", "disable_pass", "health_check", "addr_check"), False),
    "RESUME_PATH": "",
}
_READ_BY_ITS_PASS = "use_max_freq_label"
_JSON_TYPES = {bool: "true or false", int: "an integer", str: "a string", list: "an array", dict: "an object"}
_USUAL_STRATEGY = "PVC2_OOO"
_USUAL_PASSES = """
    RemoveRedundantReshape AutoCast InferMemoryConflict RemoveUndrivenView ExpandFunction MergeViewAssemble
    SplitReshape SplitRawTensor SplitLargeFanoutTensor DuplicateOp AssignMemoryType InferDiscontinuousInput
    RemoveRedundantOp InsertOpForViewAssemble SplitK GraphPartition NBufferMerge L1CopyInReuseMerge
    IntraSubgraphAdapter GenerateMoveOp CommonOperationEliminate AxisCombine PadLocalBuffer RemoveUnalignedReshape
    ReplaceTensor PreGraphProcess InferDynShape SubgraphToFunction InferParamIndex SrcDstBufferMerge AddAlloc
    OoOSchedule RemoveAlloc CopyOutResolve InsertSync GlobalMemoryReuse CodegenPreproc
"""

Switches = dict[str, tuple[Any, str]]
"""Each switch's value, and where that came from."""


def read_pypto_config(path: PathLike | None = None, *, passes: str | Iterable[str] = ()) -> pd.DataFrame:
    """Work out each PyPTO pass's effective switches, and list the file's other settings.

    These are the starting values: a script can change any of them as it runs.

    Parameters
    ----------
    path
        A tile_fwk_config.json, a rundata.json that names one, or the folder of either. By default, the file
        that PyPTO would load here.
    passes
        Passes to list besides the usual ones and those that the file names.

    Returns
    -------
    `pass_name`, `setting`, `value` and `source`. The pass ``*`` stands for any that is not listed. Rows with an
    empty `pass_name` are the file as written, under dotted names such as ``verify.enable_pass_verify``.
    """
    config = _Config(_locate(path))
    names = [*config.named_passes(), *([passes] if isinstance(passes, str) else passes), ANY_PASS]
    rows = [(name, key, *found) for name in dict.fromkeys(names) for key, found in config.switches(name).items()]
    rows += [("", setting, value, "file") for setting, value in _flattened(config.document, "", 0)]
    return pd.DataFrame(rows, columns=["pass_name", "setting", "value", "source"])


def _locate(path: PathLike | None) -> str:
    if path is None:
        return os.environ.get("TILEFWK_CONFIG_PATH") or _shipped()
    path = os.path.expanduser(path)
    if os.path.isdir(path):
        path = os.path.join(path, RUNDATA if os.path.isfile(os.path.join(path, RUNDATA)) else _FILE_NAME)
    if os.path.basename(path) != RUNDATA:
        return path
    written = read_rundata(path).get("pto_config_file", "")
    for place in (os.path.join(os.path.dirname(path), os.path.basename(written)), written):
        if os.path.isfile(place):
            return place
    raise DumpError(f"{path} names the config file {written!r}, which is not here. Copy it to beside {RUNDATA}.")


def _shipped() -> str:
    package = find_spec("pypto")
    if package is None or package.origin is None:
        raise DumpError(
            f"PyPTO is not installed here and TILEFWK_CONFIG_PATH is not set. Pass the path of {_FILE_NAME}."
        )
    return os.path.join(os.path.dirname(package.origin), "lib", "configs", _FILE_NAME)


class _Config:
    def __init__(self, path: str) -> None:
        self._path, self.document = path, read_json(path, _MAX_CONFIG_BYTES)
        if not isinstance(self.document, dict):
            raise DumpError(f"{path} is no PyPTO config: it holds no JSON object. Pass a {_FILE_NAME}.")
        if self.document and self.document.keys().isdisjoint(_SECTIONS):
            raise DumpError(f"{path} is no PyPTO config: it has none of its sections. Pass a {_FILE_NAME}.")
        self._strategy = self._get("OOO", "global", "host", "strategy")
        self._entries = self._get({}, "global", "pass_strategies", self._strategy)
        self._uses_entries = self._get(False, "global", "pass", "enable_pass_configs")
        self._graph_passes = self._get([], "debug", "dump_pass_graph")
        self._is_debugging = self._get(0, "debug", "compile_debug_mode") == 1
        # Only versions after 0.2 have this key, and they force one more switch when debugging.
        self._is_newer = "dump_pass_graph" in self._get({}, "debug")
        built_in = {switch: (value, "built-in") for switch, value in _BUILT_IN.items()}
        self._defaults = built_in | self._overlay("global", "pass", "default_pass_configs")

    def named_passes(self) -> list[str]:
        usual = _USUAL_PASSES.split() if self._strategy == _USUAL_STRATEGY else []
        verified = self._get([], "verify", "pass_verify_pass_filter")
        return [str(name) for name in (*usual, *self._entries, *self._graph_passes, *verified) if name != "all"]

    def switches(self, name: str) -> Switches:
        keys = ("global", "pass_strategies", self._strategy, name)
        if name not in self._entries:
            switches = dict(self._defaults)
        elif self._uses_entries:
            switches = self._defaults | self._overlay(*keys)
        else:
            why = "built-in: the pass has an entry while enable_pass_configs is false"
            switches = {switch: (value, why) for switch, value in _BUILT_IN.items()}
        if _READ_BY_ITS_PASS in self._get({}, *keys):
            switches[_READ_BY_ITS_PASS] = (self._get(False, *keys, _READ_BY_ITS_PASS), ".".join(keys))
        graphs = ("dump_graph", "print_graph")
        if self._graph_passes:
            switches |= dict.fromkeys(graphs, (name in self._graph_passes, "debug.dump_pass_graph"))
        if self._is_debugging:
            forced = (*graphs, "print_program") if self._is_newer else graphs
            switches |= dict.fromkeys(forced, (True, "debug.compile_debug_mode"))
        return switches

    def _overlay(self, *keys: str) -> Switches:
        given = self._get({}, *keys)
        return {
            switch: (self._get(default, *keys, switch), ".".join(keys))
            for switch, default in _BUILT_IN.items()
            if switch in given
        }

    def _get(self, default: Any, *keys: str) -> Any:
        """The value at these keys, which must have the default's type."""
        value = self.document
        for depth, key in enumerate(keys, 1):
            if key not in value:
                return default
            value, kind = value[key], type(default) if depth == len(keys) else dict
            if type(value) is not kind:
                found = _JSON_TYPES[type(value)] if isinstance(value, list | dict) else json.dumps(value)[:80]
                setting = ".".join(keys[:depth])
                raise DumpError(f"{self._path}: {setting} is {found}, but must be {_JSON_TYPES[kind]}. Correct it.")
        return value


def _flattened(node: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict) and value and depth < _MAX_DEPTH:
            yield from _flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            yield prefix + key, value
