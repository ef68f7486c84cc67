"""The `msacc-nb` command. Each subcommand's module loads only when it runs, so `--help` answers at once."""

import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from msacc_nb.cli.arguments import parse
from msacc_nb.errors import DumpError, PathError
from msacc_nb.readers.common.gc_pause import collection_paused
from msacc_nb.writers.console import complain

_OURS, _IMITATED = ("compare", "report"), "msacc_nb.compat.commands"
_BAD_INPUT, _BAD_PATH, _INTERRUPTED = 2, 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit code. 1 is kept for a failed `--check`."""
    try:
        options = parse(sys.argv[1:] if argv is None else [str(word) for word in argv])
        with collection_paused():  # the imports make many objects, and no garbage
            command = import_module(f"{__name__ if options.command in _OURS else _IMITATED}.{options.command}")
        return command.run(options)
    except PathError as error:
        complain(str(error))
        return _BAD_PATH
    except DumpError as error:
        complain(str(error))
        return _BAD_INPUT
    except OSError as error:
        complain(f"{error.filename or 'The output'}: {error.strerror or error}. Check the path and the disk.")
        return _BAD_PATH
    except KeyboardInterrupt:
        complain("Interrupted.")
        return _INTERRUPTED
    finally:
        if argv is None:  # the process ends now, and need not search pandas and numba for cycles first
            gc.freeze()
