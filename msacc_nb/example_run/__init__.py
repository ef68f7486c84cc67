"""`example`: a built-in run with a planted fault, made on the spot."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from tempfile import mkdtemp

from platformdirs import user_cache_path

from msacc_nb.containers.atomic import replacing
from msacc_nb.example_run import files
from msacc_nb.example_run.device import SCENARIOS, Build, Device
from msacc_nb.example_run.network import picture, resnet, run
from msacc_nb.example_run.onnx_file import onnx_model

MAX_STEPS = 32

_PATHS = {
    "actual": "npu",
    "golden": "golden",
    "graph": "model.json",
    "golden_graph": "original.json",
    "model": "model.onnx",
    "inputs": "image.npy",
}


@dataclass(frozen=True)
class Example:
    """The files of one example run."""

    actual: Path
    """The device's dump: GE binary files."""
    golden: Path
    """The float32 reference: npy files."""
    graph: Path
    """The compiled model, as JSON."""
    golden_graph: Path
    """The model before fusion, as JSON."""
    quant: Path | None
    """An int8 build's quantisation record."""
    culprit: str | None
    """The op with the planted fault, to check an answer against."""
    model: Path
    """The float32 reference model, as ONNX."""
    inputs: Path
    """The first step's picture, as npy. The dump holds every step's too."""


def example(
    scenario: str = "fault", *, steps: int = 1, inputs: bool = False, folder: str | os.PathLike[str] | None = None
) -> Example:
    """Make the dumps of a small ResNet with a planted fault, and return their paths.

    The device is simulated with numpy, and the weights are random. Nothing is downloaded.

    Parameters
    ----------
    scenario
        ``"fault"``: a float16 build in which two channels of one convolution are off, too little for cosine.
        ``"healthy"``: the same build without the fault.
        ``"regression"``: a later build of it that fuses more, with a bug in one fused kernel.
        ``"overflow"``: a normalisation overflows float16; ``"overflow-fixed"`` keeps it in float32.
        ``"int8"``: a quantised build with one badly calibrated layer; ``"int8-healthy"`` has none.
    steps
        How many pictures to run, up to 32.
    inputs
        Dump each op's inputs and weights as well as its output.
    folder
        Where to make the run's own subfolder. The default is your cache folder.

    Returns
    -------
    The paths `actual`, `golden`, `graph`, `golden_graph`, `quant`, `model` and `inputs`, and the name of the `culprit`.
    """
    if scenario not in SCENARIOS:
        raise ValueError(f"There is no example {scenario!r}. Choose one of: {', '.join(SCENARIOS)}.")
    if not 1 <= steps <= MAX_STEPS:
        raise ValueError(f"steps must be from 1 to {MAX_STEPS}, not {steps}.")
    build = SCENARIOS[scenario]
    contents = _contents(build, steps, inputs)
    # Named for its contents, a folder is never stale, and concurrent writers agree on every byte.
    digest = sha256()
    for path, data in contents.items():
        digest.update(path.encode() + data)
    name = f"example-{scenario}-{digest.hexdigest()[:8]}"
    try:
        root = _restore(Path(folder or user_cache_path("msacc-nb")).expanduser().absolute() / name, contents)
    except OSError:
        if folder:
            raise
        root = _restore(_temporary_folder() / name, contents)
    quant = root / "record.txt" if build.int8 else None
    return Example(**{field: root / name for field, name in _PATHS.items()}, quant=quant, culprit=build.culprit)


def _contents(build: Build, steps: int, with_inputs: bool) -> dict[str, bytes]:
    nodes = resnet(build.embedding_scale)
    device = Device(nodes, build, calibration=(first := run(nodes, picture(0))))
    contents = {"original.json": files.golden_graph(nodes), "image.npy": files.npy(picture(0))}
    contents["model.onnx"] = onnx_model(files.MODEL, nodes, first)
    for step in range(steps):
        image = picture(step)
        kernels = device.run(image)
        golden = f"golden/step{step}" if steps > 1 else "golden"
        contents |= {f"{golden}/{name}": data for name, data in files.golden_files(run(nodes, image), step)}
        contents |= {f"npu/{name}": data for name, data in files.device_files(kernels, step, with_inputs)}
    contents["model.json"] = files.device_graph(kernels)
    if build.int8:
        contents["record.txt"] = files.quant_record(device.scales)
    return contents


def _restore(root: Path, contents: dict[str, bytes]) -> Path:
    """Write whichever files are missing or changed."""
    for name, data in contents.items():
        with suppress(FileNotFoundError):
            if (root / name).read_bytes() == data:
                continue
        with replacing(root / name) as draft:
            draft.write_bytes(data)
    return root


@cache
def _temporary_folder() -> Path:
    return Path(mkdtemp(prefix="msacc-nb-"))
