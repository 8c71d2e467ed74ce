"""The `jaxbandit` command, and how its errors and warnings reach the terminal.

`flags` lists what each command takes. `experiment` turns flags or a TOML file into the arguments
of a sweep, `commands` does the work, and `output` delivers it.
"""

import importlib
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from jaxbandit.cli.flags import command_signatures
from jaxbandit.version import __version__

_BAD_INPUT, _SYSTEM_ERROR, _INTERRUPTED = 2, 1, 130

# typer exports no name for this class, and Colab's version none for a class above it.
_UsageError: Any = typer.BadParameter.__base__


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label must not cost the table
    settings = {"help_option_names": ["-h", "--help"]}
    app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings=settings)
    app.callback(invoke_without_command=True)(_overview)
    for name, (help, signature) in command_signatures().items():
        app.command(name, help=help)(_runner(name, signature))
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
        # Two policies that meet the same trouble both say so.
        warnings.filterwarnings("always", category=RuntimeWarning, module="jaxbandit")
        try:
            run = typer.main.get_command(app).main
            typed = _rejoined(sys.argv[1:] if arguments is None else arguments)
            status = run(typed, prog_name="jaxbandit", standalone_mode=False) or 0
        except _UsageError as error:
            message = error.format_message()
            hint = ": separate a list's values by commas" if "extra argument" in message else ""
            return _fail(message + hint, error, _BAD_INPUT)
        except (ValueError, TypeError) as error:
            return _fail(str(error), error, _BAD_INPUT)
        except OverflowError as error:
            return _fail(f"a number is too large: {error}", error, _BAD_INPUT)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            return _fail(cause, error, _SYSTEM_ERROR)
        except MemoryError as error:
            return _fail(str(error) or "out of memory", error, _SYSTEM_ERROR)
    if status == _INTERRUPTED:  # typer's status for Ctrl-C
        _say("interrupted")
    return status


def _overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Simulate stochastic multi-armed bandits."""
    if version or context.invoked_subcommand is None:
        print(f"jaxbandit {__version__}" if version else context.get_help())
        raise typer.Exit


def _runner(command: str, signature: Any) -> Callable[..., int | None]:
    def run(**flags: Any) -> int | None:
        module = importlib.import_module("jaxbandit.cli.commands")  # which imports JAX
        return getattr(module, command)({n: x for n, x in flags.items() if x is not None})

    run.__signature__ = signature  # type: ignore[attr-defined]
    return run


def _rejoined(arguments: Sequence[str]) -> list[str]:
    """The shell cuts `--means 0.9, 0.8` at the space."""
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1].endswith(",") and not argument.startswith("--"):
            joined[-1] += argument
        else:
            joined.append(argument)
    return joined


def _fail(message: str, error: Exception, status: int) -> int:
    # Our notes are one line. JAX's runs over several, and is about the traceback.
    notes = [note for note in getattr(error, "__notes__", ()) if "\n" not in note]
    _say(f"error: {message} ({', '.join(notes)})" if notes else f"error: {message}")
    return status


def _say(message: str) -> None:
    print("jaxbandit:", *message.split(), file=sys.stderr)
