"""What one overflow record says: which unit, which task, and its status in words."""

from dataclasses import dataclass, field
from typing import Any

from msacc_nb.containers.overflow_record import AI_CORE, DHA, L2, MAGIC, UNIT_FIELDS, Record, status_words, unit_name

IDS = ("task_id", "stream_id", "model_id", "context_id", "thread_id", "core_id", "block_id")

_NO_ID = 65535
_CORE_BITS = {
    0x008: "the most negative signed integer was negated",
    0x010: "an integer add, subtract, multiply or multiply-add overflowed",
    0x020: "a floating-point operation overflowed",
    0x080: "a negative float was converted to unsigned",
    0x100: "converting float32 or int32 to float16 overflowed",
    0x400: "cube accumulation overflowed",
}


@dataclass
class Event:
    verdict: str
    """"overflow", "clear", "suspect" or "unreadable"."""
    unit: str | None = None
    status: tuple[int, ...] = ()
    meaning: str = ""
    ids: dict[str, int] = field(default_factory=dict)
    """Those of IDS that the record holds."""
    version: int | None = None
    """None for the old layout."""
    doubt: str = ""


def interpret(record: Record) -> Event:
    """Raise KeyError, TypeError or ValueError for JSON that is no record."""
    if "magic" in record:
        return _new(record)
    units = {unit: record[unit] for unit in (AI_CORE, DHA, L2) if unit in record}
    if not units:
        raise KeyError("magic")
    if DHA in units and _number(units[DHA]["model_id"]) % (1 << 32) == MAGIC:
        return _recovered(units[DHA])
    events = [_event(unit, data) for unit, data in units.items() if _number(data["status"])]
    if not events:
        return Event("clear", status=(0,), meaning="every unit's status is zero")
    events[0].meaning += "".join(f"; {other.unit}: {other.meaning}" for other in events[1:])
    return events[0]


def _new(record: Record) -> Event:
    entry, version = record["acc_list"], _number(record["version"])
    unit = entry["acc_type"]
    if unit not in UNIT_FIELDS:
        raise ValueError(f"it names the unknown unit {unit!r}")
    event = _event(unit, entry["data"])
    event.version = version
    length = 8 * (len(UNIT_FIELDS[unit]) + status_words(unit, version))
    faults = [
        f"{name} is {found}, not {' or '.join(map(str, due))}"
        for name, found, due in (
            ("version", version, (0, 1)),
            ("valid", _number(entry.get("valid", 1)), (1,)),
            ("data_len", _number(entry.get("data_len", length)), (length,)),
        )
        if found not in due
    ]
    if faults:
        event.verdict, event.doubt = "suspect", f"its {' and its '.join(faults)}, so its fields may be misread"
    return event


def _recovered(fields: Record) -> Event:
    """An old converter read a new record's pairs of 32-bit fields as the first unit's 64-bit ones."""
    places = {"model_id": "task_type", "stream_id": "pc_start", "task_id": "para_base"}
    return Event(
        "suspect",
        unit_name(_number(fields["stream_id"]) >> 32),
        meaning="the status was lost in a wrong decode, so assume that the op overflowed",
        ids={name: _number(fields[place]) for name, place in places.items()},
        version=_number(fields["model_id"]) >> 32,
        doubt="an old converter decoded the new layout as the old one. Its ids were recovered, but its zeros mean "
        "nothing. Read the binary record to get the status",
    )


def _event(unit: str, data: Record) -> Event:
    status = tuple(map(_number, data["status"] if isinstance(data["status"], list) else [data["status"]]))
    data = {"block_id": data.get("block_idx"), **data}
    ids = {name: _number(data[name]) for name in IDS if name == "task_id" or data.get(name) is not None}
    ids = {name: value for name, value in ids.items() if value != _NO_ID or name not in ("context_id", "thread_id")}
    return Event("overflow" if any(status) else "clear", unit, status, describe_status(unit, status), ids)


def describe_status(unit: str, status: tuple[int, ...]) -> str:
    """
    >>> describe_status("AIV", (0x21,))
    'a floating-point operation overflowed; status bits 0x1, which are not documented'
    """
    if not any(status):
        return "the status is zero"
    if unit in (DHA, L2):
        return "an atomic add overflowed"
    if len(status) > 1 or unit in ("AICPU", "SDMA"):
        return f"overflow with status {' '.join(map(hex, status))}, whose bits are not documented"
    words = [text for bit, text in _CORE_BITS.items() if status[0] & bit]
    if others := status[0] & ~sum(_CORE_BITS):
        words.append(f"status bits {others:#x}, which are not documented")
    return "; ".join(words)


def _number(value: Any) -> int:
    number = int(value, 0) if isinstance(value, str) else value
    if not (isinstance(number, int) and 0 <= number < 1 << 64):
        raise ValueError(f"{value!r} is no unsigned 64-bit number")
    return number
