"""Tell a model or an input that is not the dump's from a fault in the dump."""

import numpy as np
import pandas as pd

from msacc_nb.diagnosis import thresholds
from msacc_nb.errors import DumpError
from msacc_nb.replaying.passes import Passes
from msacc_nb.replaying.reference import Work
from msacc_nb.replaying.wiring import Wiring
from msacc_nb.tables import Verdict, has, is_among, numbers, words

_NEARLY_ALL = 0.8
_FEWEST_OTHERS = 3
_UNRELATED = 0.7
_SAME_MODEL = "Pass the model that was dumped, with the same checkpoint"


def check_shapes(table: pd.DataFrame, passes: Passes) -> None:
    if len(passes.misfits) > len(passes.found.order):
        row, why = next(iter(passes.misfits.items()))
        raise DumpError(
            f"The model or its inputs do not belong to this dump: {len(passes.misfits):,} tensors do not fit. "
            f"For {table['tensor'].iloc[row]}, {why} {_SAME_MODEL}, and that run's inputs."
        )


def check_values(table: pd.DataFrame, passes: Passes, wiring: Wiring) -> None:
    """A quantiser leaves embeddings and norms alone, and a product recognisable. Another checkpoint does neither."""
    names, error = words(table, "tensor"), numbers(table, "local_error")
    is_off = has(table, Verdict.SUSPECT) | (
        (numbers(table, "inherited_excess") >= 1) & (error > numbers(table, "local_noise"))
    )
    is_off &= np.isfinite(passes.found.error["max_abs_error"])
    if (row := next((row for row in wiring.given if is_off[row]), None)) is not None:
        raise DumpError(
            f"The inputs do not belong to this dump: its {names[row]} differs from the one given, by a relative error "
            f"of {error[row]:.2g}. Leave inputs out to use the dump's own, or choose the step that these belong to."
        )
    is_own = np.isin(np.arange(len(table)), list(passes.found.local)) & passes.found.is_replayed
    products = is_own & passes.found.is_product
    others = is_own & ~products & [Work.WEIGHTS in work for work in passes.work]
    weighted, is_unrelated = products | others, is_off & (error > thresholds.GARBAGE)
    is_other_checkpoint = (
        others.sum() >= _FEWEST_OTHERS and min(is_off[others].mean(), is_off[weighted].mean()) >= _NEARLY_ALL
    )
    if is_other_checkpoint or (products.sum() > 1 and is_unrelated[products].mean() >= _NEARLY_ALL):
        raise DumpError(
            f"The model does not belong to this dump: {(is_off & weighted).sum():,} of its {weighted.sum():,} ops with "
            f"weights give other results, by a usual relative error of {np.median(error[weighted]):.2g}. "
            f"{_SAME_MODEL}. If this is that model, its weights were loaded or converted wrongly."
        )
    # Even a gross fault leaves most tokens recognisable. A lookup, though, cannot get one token wholly wrong by itself.
    figures = passes.found.error
    usual = np.where(np.isnan(figures["typical_token_error"]), error, figures["typical_token_error"])
    is_other = np.where(products, usual, np.fmax(usual, figures["worst_token_error"])) > _UNRELATED
    is_other &= is_off & ~is_among(table, "kind", "layout", "scale", "offset", "saturation")
    if (row := next((row for row in wiring.first if is_other[row]), None)) is not None:
        raise DumpError(
            f"The inputs do not seem to belong to this dump: its first tensor, {names[row]}, is not what the model "
            f"makes of them (relative error {error[row]:.2g}). Pass that run's inputs. If these are those, "
            "that op is at fault."
        )
