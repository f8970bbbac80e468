"""Load the libraries, once a command's own options have been parsed. It is most of a short command's time."""

import gc
import sys


def start() -> None:
    # The collector would walk the libraries' objects again and again: as they load, after each table cell and on exit.
    loading = "cllight.runs.fit" not in sys.modules
    gc.disable()
    try:
        from cllight.runs import fit, process  # noqa: F401
    finally:
        if loading:
            gc.freeze()
        gc.enable()
    process.tune()
