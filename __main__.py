"""The `numscope` command. It loads plugins, calls a subcommand, and turns errors into messages and exit statuses."""

import atexit
import gc
import importlib.util
import io
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

__package__ = "numscope"
if "numscope" not in sys.modules:
    # Run as a file, as train.py and probe.py do, this is the checkout that it stands in, whatever is installed.
    spec = importlib.util.spec_from_file_location("numscope", Path(__file__).with_name("__init__.py"))
    assert spec and spec.loader
    sys.modules["numscope"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["numscope"])

from .core.flags import Parser
from .core.plugins import load_plugin
from .core.terminal import show_notes
from .core.version import __version__
from .errors import NO_ROOM, NumscopeError, UserError, did_you_mean, explain_os_error

# Each is a module with `main(arguments)`, imported only when it is called. All but the scripts are in commands/.
SCRIPTS = ("train", "probe")
COMMANDS = {
    "prepare": "turn text into a token store",
    "plant": "write a store with planted answers, to calibrate the controls",
    "inspect": "show a config's sizes and the batch of a step; trains nothing",
    "train": "train a model, or resume its run",
    "baseline": "embed numbers without a network: frequency, PPMI, word2vec or positions",
    "sweep": "train a grid of runs, here or on SLURM, and report on it",
    "status": "show the runs of a sweep: state, progress, κ, and why one failed",
    "sync": "send Weights & Biases the rows that it lacks of runs or sweeps",
    "probe": "measure how embeddings represent numbers",
    "report": "compare runs: tables, figures and an offline page",
    "export": "write a run's model as safetensors, or for transformers",
    "doctor": "say whether this node can train, and how fast",
    "bench": "time training steps beside other libraries'",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    show_notes()
    if arguments is None:  # the process is ours, and collecting torch's million objects would take it seconds
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal without κ must not lose the figures
    try:
        _dispatch(*(sys.argv[1:] if arguments is None else arguments))
        print(end="", flush=True)  # at exit, a failure would be a traceback
    except NumscopeError as error:
        print(f"numscope: {error}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        _discard_output()
        return 128 + signal.SIGPIPE
    except OSError as error:
        if error.errno in NO_ROOM and not error.filename and _is_output_stuck():
            error.filename = "the standard output"
            _discard_output()
        print(f"numscope: {explain_os_error(error)}", file=sys.stderr)
        bad_path = FileNotFoundError | FileExistsError | IsADirectoryError | NotADirectoryError | PermissionError
        return UserError.exit_status if isinstance(error, bad_path) else NumscopeError.exit_status
    except MemoryError as error:
        print(f"numscope: Out of memory. {error}".strip(), file=sys.stderr)
        return NumscopeError.exit_status
    except KeyboardInterrupt:
        print("numscope: interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def _is_output_stuck() -> bool:
    """Return True if nothing more can be written to standard output, as when it goes to a file on a full disk."""
    try:
        print(flush=True)
    except OSError:
        return True
    return False


def _discard_output() -> None:
    """Keep Python from trying again at exit, and failing with a traceback."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _dispatch(name: str = "--help", *arguments: str) -> None:
    if name in ("-h", "--help"):
        print("usage: numscope COMMAND ...    (numscope COMMAND --help tells more)\n")
        for command, summary in COMMANDS.items():
            print(f"  {command:10}{summary}")
    elif name == "--version":
        print(__version__)
    elif name in COMMANDS:
        parser = Parser(name, None, add_help=False)
        parser.add_plugin_flag(default=[])
        plugins, rest = parser.parse_known_args(arguments)
        for file in plugins.plugin:
            load_plugin(file)
        importlib.import_module(f".{name}" if name in SCRIPTS else f".commands.{name}", __package__).main(rest)
    else:
        raise UserError(f"{name!r} is no command; there are {', '.join(COMMANDS)}.{did_you_mean(name, COMMANDS)}")


if __name__ == "__main__":
    sys.exit(main())
