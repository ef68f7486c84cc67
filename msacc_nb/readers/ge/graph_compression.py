"""Recent compilers replace attribute names and texts by numbers, with the tables in the model's attributes."""

from typing import Any

from msacc_nb.readers.ge.graph_attributes import attributes_of

_TABLES = ("attr_name_enum", "attr_value_enum", "attrs_use_string_value")
_MARK = "\0"
_BASE = 127


def expanded_graphs(models: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The GraphDefs of these ModelDefs, with their attributes spelt out in place."""
    graphs = []
    tables: dict[str, Any] = {}
    for model in models:
        entries = [entry for entry in model.get("attr") or () if entry and entry.get("key") in _TABLES]
        tables = attributes_of({"attr": entries}) or tables  # a sub-model may rely on the root's
        found = model.get("graph")
        for graph in [found] if isinstance(found, dict) else found if isinstance(found, list) else []:
            graphs.append(graph)
            for op in (graph.get("op") or ()) if tables else ():
                for holder in (op, *(op.get("output_desc") or ())):
                    for entry in holder.get("attr") or ():
                        _expand(entry, tables)
    return graphs


def _expand(entry: dict[str, Any], tables: dict[str, Any]) -> None:
    if not entry["key"].startswith(_MARK):
        return
    names, texts, holds_text = (tables.get(name, ()) for name in _TABLES)
    # The digits come least significant first, each one above its value.
    number = sum((ord(digit) - 1) * _BASE**place for place, digit in enumerate(entry["key"][1:6]))
    entry["key"], value = names[number], entry.get("value") or {}
    if holds_text[number] and "i" in value:
        entry["value"] = {"s": texts[int(value["i"])]}
    elif holds_text[number] and "list" in value:
        entry["value"] = {"list": {"s": [texts[int(code)] for code in (value["list"] or {}).get("i") or ()]}}
