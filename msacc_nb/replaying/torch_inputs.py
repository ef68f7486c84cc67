"""A PyTorch model's inputs, from the dump itself."""

import inspect
from typing import Any

import numpy as np
import pandas as pd
import torch

from msacc_nb.errors import DumpError
from msacc_nb.measuring.loading import in_numpy_type, load_tensor
from msacc_nb.readers.msprobe.names import parse_call
from msacc_nb.tables import ROOT, as_shape, group_codes, is_among, words

CACHES = ("cache", "past_key_values")
"""What transformers calls the attention cache, now and earlier."""

_NO_INPUTS = "The dump does not hold the model's inputs. Pass them as inputs=, as you would to record_torch()."


def dumped_calls(model: torch.nn.Module, dump: pd.DataFrame) -> list[Any]:
    """The inputs of each call of the model."""
    signature = inspect.signature(model.forward).parameters.values()
    names = [one.name for one in signature if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    rows = dump[dump["path"].notna()].assign(label=lambda rows: words(rows, "label"))
    if "msprobe_name" in rows:
        rows = _outermost_module(rows)
    elif is_among(rows, "op", ROOT).any():
        rows = rows[is_among(rows, "op", ROOT) & is_among(rows, "io", "input")]
    else:
        rows = rows[is_among(rows, "op", *names)].assign(label=lambda rows: rows["op"])
    if rows.empty:
        raise DumpError(_NO_INPUTS)
    calls = [_arguments(call, names) for _, call in rows.groupby("op" if "msprobe_name" in rows else "run", sort=False)]
    if "logits_to_keep" in names and _scores_last_token_only(dump):  # as `generate` asks, which no dump records
        return [call | {"logits_to_keep": 1} for call in calls]
    return calls


def _scores_last_token_only(dump: pd.DataFrame) -> bool:
    """The widest tensors are the scores over the vocabulary."""
    shapes = [shape for shape in map(as_shape, dump["shape"]) if shape and len(shape) == 3]
    widest = max((shape[-1] for shape in shapes), default=0)
    return {shape[1] for shape in shapes if shape[-1] == widest} == {1}


def _outermost_module(rows: pd.DataFrame) -> pd.DataFrame:
    """msprobe leaves out the model itself, whose inputs mostly go straight to the first module in it."""
    calls = list(map(parse_call, words(rows, "op")))
    is_forward = [call.is_module and call.direction == "forward" for call in calls]
    paths = [call.module_path for call, wanted in zip(calls, is_forward, strict=True) if wanted]
    if not paths:
        return _first_function(rows[[call.family == "Functional" for call in calls]])
    outermost = min((path for path in set(paths) if paths[0].startswith(path)), key=len, default=None)
    is_chosen = [wanted and call.module_path == outermost for call, wanted in zip(calls, is_forward, strict=True)]
    is_argument = ~rows["msprobe_name"].str.contains(".parameters.", regex=False, na=True)
    return rows[np.array(is_chosen) & is_argument & is_among(rows, "io", "input")]


def _first_function(rows: pd.DataFrame) -> pd.DataFrame:
    """With no modules: the inputs of the first function, in each call that has the same weight."""
    rows = rows[is_among(rows, "io", "input") & is_among(rows, "op_type", *rows["op_type"].head(1))]
    weights = rows[is_among(rows, "label", "weight")]
    ops = weights["op"][group_codes(weights, "shape", "mean", "l2_norm") == 0] if len(weights) else rows["op"].head(1)
    return rows[is_among(rows, "op", *ops) & is_among(rows, "slot", 0)].assign(label="")


def _arguments(rows: pd.DataFrame, names: list[str]) -> Any:
    """A label such as `pair.0` is a place in a list, and one such as `batch.image` in a dict."""
    tree: dict[str, Any] = {}
    for position, row in enumerate(rows.to_dict("records")):
        *outer, last = (row["label"] or (names[position] if position < len(names) else str(position))).split(".")
        branch = tree
        for key in outer:
            branch = branch.setdefault(key, {})
        branch[last] = torch.from_numpy(in_numpy_type(load_tensor(row)))
    tree |= tree.pop("kwargs", {}) if "kwargs" not in names else {}
    arguments = {key: _with_lists(value) for key, value in tree.items()}
    if {"input_ids", "position_ids"} <= set(names):
        arguments = _in_transformers_terms(arguments)
    if arguments.keys().isdisjoint(names):  # forward takes *args
        return tuple(item for value in arguments.values() for item in (value if isinstance(value, list) else [value]))
    return arguments


def _in_transformers_terms(arguments: dict[str, Any]) -> dict[str, Any]:
    """A port may have other names for the tokens and their positions, and no batch axis."""
    found = dict(arguments)
    for name, others in (("input_ids", ("tokens", "token_ids", "ids")), ("position_ids", ("positions",))):
        if (
            key := next((key for key in (name, *others) if isinstance(found.get(key), torch.Tensor)), None)
        ) is not None:
            found[name] = torch.atleast_2d(found.pop(key))
    return found


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    items = {key: _with_lists(item) for key, item in value.items()}
    return [items.get(str(i)) for i in range(max(map(int, items)) + 1)] if all(map(str.isdecimal, items)) else items


def continues(args: Any, kwargs: Any) -> bool:
    """Whether a language model's call goes on from the one before it, and so needs that one's cache."""
    tokens = next(
        (one for one in (*args[:1], kwargs.get("input_ids"), kwargs.get("inputs_embeds")) if one is not None), None
    )
    if any(kwargs.get(name) is not None for name in CACHES) or not isinstance(tokens, torch.Tensor) or tokens.ndim < 2:
        return False
    for name in ("cache_position", "position_ids"):
        if kwargs.get(name) is not None:
            return bool(kwargs[name].max() >= tokens.shape[1] and kwargs[name].min() > 0)
    mask = kwargs.get("attention_mask")
    return tokens.shape[1] == 1 if mask is None else mask.shape[-1] > tokens.shape[1]
