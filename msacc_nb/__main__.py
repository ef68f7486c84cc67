"""`python -m msacc_nb` is the `msacc-nb` command."""

import sys

from msacc_nb.cli import main

if __name__ == "__main__":
    sys.exit(main())
