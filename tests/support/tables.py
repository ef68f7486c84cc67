"""Tables and names for the tests of plots, widgets and the report."""

import base64
import gzip
import json
import re
from html import unescape

import numpy as np
import pandas as pd

HOSTILE = "</script><img src=x onerror=window.hacked=1>"
CHINESE = "模型/编码器.第一层/注意力"
LONG = "/".join(f"block{number:02}" for number in range(37)) + "/tail"


def long_table(rows, suspects=(), seed=0):
    """A comparison with no files behind it."""
    names = [f"layer{row}" for row in range(rows)]
    verdict = np.where(np.isin(np.arange(rows), suspects), "suspect", "ok")
    error = 10 ** np.random.default_rng(seed).uniform(-5, -3, rows)
    columns = {"tensor": [f"{name}:output:0" for name in names], "op_type": np.resize(["Conv2D", "Add", "Cast"], rows)}
    judged = {
        "excess": 1.0,
        "verdict": verdict,
        "score": 2.0 * (verdict == "suspect"),
        "kind": "scale",
        "evidence": "made up",
    }
    return pd.DataFrame({**columns, "rel_l2_error": error, "cosine": 1 - error**2, **judged})


def unpack(parcel):
    """A parcel's content, read from the format's description."""
    data = gzip.decompress(parcel)
    length = int.from_bytes(data[:8], "little")

    def revive(value):
        if "$array" not in value:
            return value
        dtype, count = np.dtype(value["$array"]), int(np.prod(value["shape"]))
        planes = np.frombuffer(data, np.uint8, count * dtype.itemsize, 8 + length + value["start"])
        return np.frombuffer(planes.reshape(dtype.itemsize, count).T.tobytes(), dtype).reshape(value["shape"])

    return json.loads(data[8 : 8 + length], object_hook=revive)


def parcels_in(report):
    found = re.findall(r'<script [^>]*data-parcel="([^"]*)">([^<]*)</script>', report.read_text("utf-8"))
    return {unescape(name): base64.b64decode(text) for name, text in found}


def all_text(report):
    """Everything that a determined reader could get out of a report, the libraries aside."""
    parcels = [gzip.decompress(parcel) for name, parcel in parcels_in(report).items() if name != "plotly"]
    return b"".join([report.read_bytes(), *parcels]).decode("utf-8", "replace")
