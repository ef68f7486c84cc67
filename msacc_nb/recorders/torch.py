"""`record_torch`: a PyTorch model's run as a dump."""

from typing import Any

from msacc_nb.readers.common.text import PathLike
from msacc_nb.recorders import needing
from msacc_nb.recorders.output import Recording, drafting


def record_torch(module: Any, inputs: Any, out: PathLike, *, overwrite: bool = False) -> Recording:
    """Run a PyTorch model once, and save every module's inputs and outputs, with the edges between them.

    The model runs without gradients, in the mode it is in. Its buffers, attributes and hooks, your inputs and the
    random state are left as they were. Each tensor is written as soon as it exists.

    Parameters
    ----------
    module
        A `torch.nn.Module`. Ops are named as by `named_modules`; the model itself is ``(root)``.
    inputs
        A tensor, a tuple or list of positional arguments, or a dict of keyword arguments.
    out
        A new or empty folder.
    overwrite
        Replace an earlier recording in `out`, once the new one is whole. No other file is ever removed.

    Returns
    -------
    The folder, as a path-like object that also has `graph`.
    """
    with needing("torch"):
        from msacc_nb.recorders.torch_hooks import run_recorded
    with drafting(out, type(module).__name__, overwrite) as draft:
        run_recorded(module, inputs, draft)
    return draft.recording
