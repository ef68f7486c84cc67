import os
import subprocess
import sys

import numpy as np
import pytest

from tests.support.ge import Dumped, write_dump, write_golden

ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}  # each of its threads has a buffer
CAPPED = """
import os, resource, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
import pandas
pandas.Series(["Arrow now reserves its gigabyte"])
import msacc_nb as ma
from msacc_nb import plots
table = ma.compare(*sys.argv[1:], progress=False)
plots.tensor_heatmaps(table.iloc[-1])
print(*ma.diagnose(table)["op"])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_comparing_diagnosing_and_inspecting_fit_in_what_arrow_leaves_of_a_cap(tmp_path):
    shapes = [*[(1, 1, 1, 1)] * 16, *[(1, 128, 256, 256)] * 2, (1, 512, 256, 256)]
    for number, shape in enumerate(shapes):
        stored = np.ones((1, *shape[2:], shape[1]), "f2")
        stored.flat[-1] = 900 if shape is shapes[-1] else 1
        write_dump(tmp_path / "a", f"op{number}", [Dumped(stored, "NHWC", shape)], number=number)
        write_golden(tmp_path / "g", f"op{number}", np.ones(shape, "f4"), number=number)
    subprocess.run([sys.executable, "-c", "import msacc_nb.core.kernels"], check=True)  # compile outside the cap
    output = subprocess.check_output([sys.executable, "-c", CAPPED, tmp_path / "a", tmp_path / "g"], text=True)
    assert output.split() == ["op18"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
@pytest.mark.parametrize("imports", ["pandas, msacc_nb", "msacc_nb, pandas"])
def test_arrow_leaves_the_cap_alone_in_either_order_of_imports(imports):
    code = f"""
import resource
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
import {imports}, numpy
text = pandas.Series(["a"])
print(numpy.empty(700_000_000, "u1").size)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True, env=os.environ | ONE_THREAD) == "700000000\n"
    )
