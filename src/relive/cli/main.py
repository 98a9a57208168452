"""The entry point: find the verb, run it, and turn errors into messages."""

import importlib
import sys
from collections.abc import Sequence

from relive.base import plugins
from relive.base.errors import ReliveError, UsageError, suggest

# Each verb is the module of its name, imported only when it is called. An application's verbs are
# `relive.verbs` entry points.
VERBS = {
    "train": "Train an agent on an environment",
    "tune": "Search for better settings than the default",
    "resume": "Go on with a run, or extend a finished one",
    "offline": "Learn from logged episodes, and estimate an agent from them",
    "eval": "Score an agent or a rule, alone or against a baseline",
    "report": "Write an HTML page that compares runs",
    "watch": "Record an agent as a GIF or MP4",
    "export": "Write an agent as ONNX or as C source",
    "import": "Turn a Stable-Baselines3 model into a run",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    verb, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        _dispatch(verb, arguments)
    except (ReliveError, OSError) as error:
        print(f"relive: {error}", file=sys.stderr)
        bad_path = FileNotFoundError | IsADirectoryError | NotADirectoryError | PermissionError
        return 2 if isinstance(error, UsageError | bad_path) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _dispatch(verb: str, arguments: list[str]) -> None:
    if verb in ("-h", "--help"):
        print("usage: relive VERB ...      (relive VERB --help lists its options)\n")
        added = sorted(plugins.installed("verb").keys() - VERBS.keys())
        summaries = VERBS | {name: plugins.summary("verb", name) for name in added}
        width = max(map(len, summaries)) + 2
        print("\n".join(f"  {name:<{width}}{summary}" for name, summary in summaries.items()))
    elif verb == "--version":
        print("relive", importlib.import_module("importlib.metadata").version("relive"))
    elif verb in VERBS:
        module = "import_" if verb == "import" else verb
        importlib.import_module(f"relive.cli.{module}").main(arguments)
    elif verb in plugins.installed("verb"):
        plugins.load("verb", verb)(arguments)
    else:
        known = [*VERBS, *plugins.installed("verb")]
        raise UsageError(f"There is no verb '{verb}'. {suggest(verb, known)}")
