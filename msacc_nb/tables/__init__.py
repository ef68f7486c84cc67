"""The columns of our tables, which are also the stored format."""

from msacc_nb.tables.causes import Cause, Clue, causes_cell, causes_cells, causes_in, causes_of_error, clues_in
from msacc_nb.tables.columns import (
    cells,
    frame,
    group_codes,
    has,
    is_among,
    numbers,
    optional_integers,
    texts,
    upstream_rows,
    with_columns,
    words,
)
from msacc_nb.tables.comparisons import COMPARISON_COLUMNS, completed, in_column_order
from msacc_nb.tables.grouping import grouped
from msacc_nb.tables.names import ROOT, file_safe, natural_key, producer_of, split_tensor_name, tensor_name
from msacc_nb.tables.schema import KEY, Basis, Change, Edges, OrderedBy, Relation, Status, Verdict
from msacc_nb.tables.storage import (
    FORM_COLUMNS,
    Row,
    against_local,
    as_shape,
    factors_in_row,
    factors_of,
    form_columns,
    forms_of,
    stored_in_row,
    stored_of,
)
from msacc_nb.tables.tensors import Tensor, as_tensor_table, describe_passed_over, passed_over, tensor_table
