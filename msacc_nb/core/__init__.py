"""Arrays and numbers: dtypes, layouts and metrics. Nothing here opens a file."""

from msacc_nb.core.alignment import Alignment, ShapeError, align
from msacc_nb.core.blocks import MAX_BLOCK_ELEMENTS, Box, Grid, ReadPlan, plan_grid, plan_read
from msacc_nb.core.dtypes import DTYPES, Limits, default_tolerance, dtype_name, dtype_of, float_limits, value_table
from msacc_nb.core.expressions import Expression
from msacc_nb.core.factors import Factors, factors_for
from msacc_nb.core.form import MAX_RANK, Form, Shape, check_shape, is_regrouping, row_major_strides
from msacc_nb.core.layouts import BLOCK_ROWS, LAYOUTS, LETTERED, block_widths, is_built_in, is_plain, layout_name
from msacc_nb.core.placement import LayoutError, Placement, as_stored, fits, place, window
