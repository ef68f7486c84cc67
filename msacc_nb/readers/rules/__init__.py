"""What a pairing rule is written against."""

from msacc_nb.readers.rules.candidates import AmbiguousError, Candidates, Spellings, first_row
from msacc_nb.readers.rules.pairs import NO_TENSOR, Absence, Pair, View
from msacc_nb.readers.rules.rule import WHOLE_GOLDEN, Needs, Rule
from msacc_nb.readers.rules.side import Side
