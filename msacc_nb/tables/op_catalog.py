"""What is known about each op type: `op_catalog`, and look-ups by a dump's spelling of the type."""

from copy import deepcopy
from functools import lru_cache
from typing import Any

import pandas as pd

from msacc_nb.tables.columns import frame, optional_integers
from msacc_nb.tables.op_classes import ADVICE, FUSED_PREFIX, MEMBERS
from msacc_nb.tables.op_operands import (
    ANY_OP,
    DEFAULTS,
    FIRST_WEIGHT_SLOT,
    LAYER_WEIGHTS,
    NOTES,
    OPERAND_COUNTS,
    WEIGHTS,
)

_WEIGHTS = WEIGHTS | LAYER_WEIGHTS
_OP_TYPES = sorted({*OPERAND_COUNTS, *_WEIGHTS, *DEFAULTS, *NOTES}.union(*MEMBERS.values()), key=str.casefold)


def _key(op_type: str) -> str:
    return op_type.replace("_", "").casefold()


_BY_KEY = {_key(op_type): op_type for op_type in _OP_TYPES if op_type != ANY_OP}


@lru_cache(maxsize=4096)
def _known_as(op_type: object) -> str:
    """The catalogue's spelling, or "". Case and underscores differ by framework: TopK, top_k and topk are one op."""
    name = str(op_type).strip().removeprefix("PrimFunc_")
    return FUSED_PREFIX + "*" if name.startswith(FUSED_PREFIX) else _BY_KEY.get(_key(name), "")


@lru_cache(maxsize=4096)
def classes_of(op_type: str) -> frozenset[str]:
    """An op type's classes; none if it is ordinary or unknown.

    >>> sorted(classes_of("PrimFunc_Cast")), sorted(classes_of("all_reduce")), sorted(classes_of("Relu"))
    (['cast', 'input_as_attribute'], ['communication'], [])
    """
    known = _known_as(op_type)
    return frozenset(name for name, members in MEMBERS.items() if known in members)


def attribute_defaults(op_type: str) -> dict[str, Any]:
    """What GE's parser gives the attributes that a model leaves out. Another framework's defaults may differ.

    >>> attribute_defaults("Reshape")
    {'axis': 0, 'num_axes': -1}
    """
    return deepcopy(DEFAULTS.get(_known_as(op_type), {}))


def is_weight_label(label: str) -> bool:
    """Whether a framework's name for a slot marks a weight."""
    return label.lower().endswith(("weight", "bias")) or "parameter" in label.lower()


def weight_label(op_type: str, slot: int) -> str:
    """What the constant in this input slot is, or "" if the slot is not known to hold one.

    >>> weight_label("Conv2D", 0), weight_label("Conv2D", 2), weight_label("Pad", 1)
    ('', 'bias', 'paddings')
    """
    return _weight_slots(_known_as(op_type)).get(slot, "")


def _weight_slots(op_type: str) -> dict[int, str]:
    return dict(enumerate(_WEIGHTS.get(op_type, ()), FIRST_WEIGHT_SLOT.get(op_type, 1)))


def op_catalog() -> pd.DataFrame:
    """List the op types that diagnosis and the explorer know. Any other type is an ordinary op.

    Returns
    -------
    A row per `op_type`:

    - `classes`: a tuple such as ``("in_place", "optimizer")``, and `advice`, what they mean for a comparison.
    - `inputs`, `outputs`, `weights`: operand counts before fusion, where GE states them. They are hints.
    - `weight_slots`: input slot -> what its constant is.
    - `attribute_defaults`: what GE's parser fills in. The row ``*`` holds the general ones.
    - `note`: exceptions to the counts and defaults.

    >>> op_catalog().set_index("op_type").loc["HcomAllReduce", "classes"]
    ('communication',)
    """
    classes = [tuple(sorted(classes_of(op_type))) for op_type in _OP_TYPES]
    inputs, outputs = zip(*(OPERAND_COUNTS.get(op_type, (None, None)) for op_type in _OP_TYPES), strict=True)
    return frame(
        {
            "op_type": _OP_TYPES,
            "classes": classes,
            "inputs": optional_integers(inputs),
            "outputs": optional_integers(outputs),
            "weights": optional_integers([len(_WEIGHTS.get(op_type, ())) or None for op_type in _OP_TYPES]),
            "weight_slots": [_weight_slots(op_type) for op_type in _OP_TYPES],
            "attribute_defaults": [deepcopy(DEFAULTS.get(op_type, {})) for op_type in _OP_TYPES],
            "advice": [" ".join(ADVICE[name] for name in names) for names in classes],
            "note": [NOTES.get(op_type, "") for op_type in _OP_TYPES],
        }
    )
