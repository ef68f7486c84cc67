"""The numbers that decide a verdict. docs/diagnosis.md gives the measurements behind them."""

# How much error starts here. Each is a multiple of what the inputs and rounding bring.
GROWTH = 4.0
"""Over the whole tensor, by token and by channel. Few healthy ops reach 2.5, and tenfold faults start near 6."""
LOCAL_GROWTH = 12.0
"""In the worst token, channel or element."""
FORM_GROWTH = 2.5
"""For a form that rounding never has."""
LOOK_GROWTH = 1.5
"""From here on, the values are searched for such a form."""
UNSETTLED_GROWTH = 10.0
"""Beyond this, an estimate that the op may amplify so much is not enough for `ok`."""
ACROSS_GAP = 1.3
"""Further room where ops that were not dumped may lie in between."""
CALM_GROWTH = 2.0
"""That room is not given if the same step of every other layer stays below this."""
LONE_TOKEN = 1.5
"""And more there for a single token, as in decoding, whose luck no others average out."""
LONE_QUERY = 1.2
"""The same for attention whose inputs are known."""
FEW_ELEMENTS = 16
"""Below this many, luck does not average out, and a tensor gets twice the room."""
FAR_BACK = 0.5
"""Where order is all there is, an output from further back counts this much, unless its error shows in the row."""
BEHIND_FAULT = 2.5
"""Further room behind a fault, whose error has a form that an op can amplify more than it does noise."""
SCORE_GAIN, SCORE_POWER = 0.42, 0.7
"""Attention multiplies its inputs' error by about this gain times this power of a query's size times a key's."""
MASSIVE = 200.0
"""A value this many times the usual token's size is a massive activation."""
STATISTICS_SLACK = 4.0
"""A summary's error is a lower bound, and an input's can be near 0 by chance."""
SIGNIFICANT = 3.5
"""A factor or a constant counts at this many times what noise could make of one."""
LEAST_CHANCE = 0.15
"""The share of noise that may line up as a factor or a constant, however large the tensor."""
LEAST_SHARE, CLEAR_SHARE = 0.2, 0.7
"""The share of the squared error that such a line must explain: at all, and where the op mixes values."""
LANE_STANDS_OUT = 6.0
"""A token or a channel is off at this many times the others' error."""
RUNAWAY = 4.0
"""Behind a fault, an input this many times the golden's range may make a healthy op overflow."""
LEAST_SECOND_LINE = 0.055
"""Behind a fault, attention and normalisation move a norm or a mean by a few per cent on their own."""
LANES_AGREE, WEIGHTED_LANES_AGREE = (5.0, 3.5), (0.7, 2.5)
"""There, a line must be this many times its scatter among channels, and among tokens; less where weights make it."""
TOKENS_AGREE = 6.0
"""Or a constant must be this many times its scatter among tokens, and its standard error among channels."""
CROWD = 6
"""The fewest values at a limit, or levels on a grid, that chance does not give."""
FLIPS_PER_ERROR = 40.0
"""The share of choices that may flip, over their scores' error, where those scores cannot be checked."""
UNORDERED_GROWTH = 25.0
"""Times a row's rounding. Sorted by size, a fault that residuals dilute can look like error that builds up."""

# Recomputing an op.
FORMULA_MISFIT = 1e-3
"""Of the golden's spread. It lets through another epsilon in a normalisation."""
OWN_FORM = 0.35
"""Above this share of what rounding allows, a factor, a constant or a plateau is a fault already."""
LEAST_OWN_SHARE = 0.01
"""Of the row's whole error. Less may be the formula's own inexactness."""

# An op's own error, from a replay. Each is a multiple of what a correct kernel leaves.
OWN_ERROR = 2.0
"""Over the whole tensor, by token and by channel. Other correct kernels reach about 1.3."""
OWN_LOCAL_ERROR = 5.0
"""In the worst token, channel or element."""
CLIPPING = 2.0
"""Further room for a quantiser."""
LUCK, TOKENS_LUCK = 8.0, 0.5
"""Further room: these over the number of values that carry the tensor, and over the number of its tokens."""
DOUBTFUL, LINEAR_GROWTH = 1.1, 3.0
"""From the first on, a product is a suspect if the second is reached in the directions of its inputs."""
TRUNCATION, SHRUNK = 2.5, 3e-4
"""Cutting factors to 11 bits leaves this much more than rounding them, and shrinks a product by over this share."""
CLOSE_CALL = 8.0
"""Two of a router's scores within this many epsilons may change places."""

# What rounding brings, as relative errors.
ROUNDING_RMS = 0.21
"""Rounding to nearest, in units of the type's epsilon."""
ROUNDINGS_PER_OP = 1.5
ELEVEN_BITS = 4e-4
"""Accelerators multiply float32 in TF32 or HF32 by default."""
FLOAT32_KERNEL = 2e-5
"""Another order of summing, or a fast exponential."""
FLOAT64_KERNEL = 1e-7
MOST_UNDERFLOW = 0.03
"""Past this, values lost below a 16-bit type's range are a fault."""
SIX_DECIMALS = 1e-3
"""The least error that a cosine in another tool's result file can show."""
WIDENED_SHARE = 0.6
"""If this share of a run's tensors lies on one coarse grid, that grid is the run's rounding."""

# Where error goes.
DRIFT = 300.0
"""Times the run's coarsest rounding. A healthy ResNet-50 reaches about 100."""
MOST_DRIFT = 0.8
"""However coarse its products. Only sums of values that are stored in float8 lose more in a healthy run."""
UNSETTLED_DRIFT = 0.3
"""The most error that a row may have if only an estimate explains it."""
GARBAGE = 0.5
"""Error so large that little of the golden is left."""
NO_SIZE = 10.0
"""A relative error beyond this says more about the golden's nearness to 0 than about the error."""
CANCELLED = 1e3
"""A sum's true value is 0 if it is within this many times the golden's own rounding of its terms."""
UPDATE_ERROR = 0.6
"""The most that a healthy optimiser's update is off, as a share of the golden's."""
COVERAGE = 0.9
"""The share of a run that must have been judged."""
