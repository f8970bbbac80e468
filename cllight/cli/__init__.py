"""The ``cllight`` command. Each subcommand is imported only when it runs, since torch takes seconds."""

import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn, TextIO

import cllight
from cllight.errors import CllightError, StoppedError
from cllight.learner.advice import AFTER_UNDO
from cllight.stopping import follows_another_rank, stoppable

COMMANDS = {
    "fit": "learn a sequence of tasks: cllight fit -c BENCHMARK.yaml -c METHOD.yaml",
    "table": "run rows × seeds from one YAML file, and write the table",
    "tensorboard": "serve the runs under logs/, named by table, row and seed",
    "learn": "teach the learner in RUN a folder of images: cllight learn RUN FOLDER",
    "forecast": "say what learning a folder would cost each old task",
    "predict": "classify images, as CSV",
    "test": "score a run on its own test sets, or a learner on a folder: cllight test RUN [FOLDER]",
    "export": "write a learner or a run as one file that plain PyTorch runs",
    "info": "say what a learner knows, and which labels look wrong",
    "rename": "rename a learner's class, or merge two: cllight rename RUN OLD NEW [--merge]",
    "forget": "remove photos, classes or tasks from a learner for good",
    "undo": "take back the last learn or rename",
}


def usage() -> str:
    commands = "\n".join(f"  {name:<11} {summary}" for name, summary in COMMANDS.items())
    return f"usage: cllight COMMAND [options]\n\n{commands}\n\ncllight COMMAND --help lists a command's options."


def main(arguments: Sequence[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows has no Greek, nor most class names
    if command in ("-h", "--help", "--version"):
        print(cllight.__version__ if command == "--version" else usage())
        return
    # Lets class_path name a module in the working folder; last, so that none can shadow a library.
    sys.path.append(os.getcwd())
    try:
        if command not in COMMANDS:
            raise CllightError(f"unknown command {command}; choose from {', '.join(COMMANDS)}")
        with stoppable(AFTER_UNDO if command == "undo" else "run the same command again to finish"):
            importlib.import_module(f"cllight.cli.{command}").main(rest)
    except StoppedError as error:
        # All that predict does is print, and a reader such as head has had enough.
        if command != "predict" or not isinstance(error.__cause__, BrokenPipeError):
            _fail("" if error.on_every_rank and follows_another_rank() else str(error), error.status)
    except KeyboardInterrupt as error:
        _fail(str(error), 130)
    except (CllightError, OSError) as error:
        _fail(str(error), 1)
    finally:
        _write(sys.stdout)
        _write(sys.stderr)


def _fail(message: str, status: int) -> NoReturn:
    line = f"cllight: {' '.join(message.split())}"
    if message and status == 1:
        sys.exit(line)
    _write(sys.stderr, f"{line}\n" if message else "")
    sys.exit(status)


def _write(stream: TextIO, text: str = "") -> None:
    """The outcome is settled, so a reader that has left no longer matters."""
    try:
        stream.write(text)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
