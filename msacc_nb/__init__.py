"""Find the operator behind an accuracy regression, from two runs' tensor dumps.

`compare` gives a DataFrame, `diagnose` names the suspects, `explore` shows them and `to_html` shares them.
"""

import lazy_loader

from msacc_nb.memory_cap import spare_arrows_reservation

__version__ = "0.1.0"

spare_arrows_reservation()

# Names load on first use, so that `import msacc_nb` and `msacc-nb --help` cost nothing.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
