"""Parse the command line, and turn each outcome into an exit status."""

import argparse
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from sparkform.cli.exits import BAD_INPUT, FAILED
from sparkform.runtime.width import discard, show


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number")
    return int(text)


def _count(text: str) -> int:
    if not 1 <= _whole(text) <= 256:
        raise argparse.ArgumentTypeError("give 1 to 256")
    return int(text)


_FLAGS: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "inventory": (("-i", "--inventory"), {"help": "a file, or a name in inventories/"}),
    "json": (("--json",), {"action": "store_true", "help": "report as JSON"}),
    "yes": (("-y", "--yes"), {"action": "store_true", "help": "do not ask first"}),
    "locked": (("--locked",), {"action": "store_true", "help": "fail if a pin is missing"}),
    "limit": (("-l", "--limit"), {"action": "append", "help": "only these hosts or groups"}),
    "take-over": (("--take-over",), {"action": "store_true", "help": "take another fleet's hosts"}),
    "overwrite": (
        ("--overwrite",),
        {"action": "store_true", "help": "go on from an older checkout, or another inventory"},
    ),
    "forget": (
        ("--forget",),
        {"action": "append", "metavar": "HOST", "help": "a host that is gone for good"},
    ),
    "holder": (("holder",), {"metavar": "NAME", "help": "the person or program that gets it"}),
    "accept-data": (
        ("--accept-data",),
        {"action": "append", "metavar": "APP", "help": "start APP on what its folders now hold"},
    ),
    "diff": (("--diff",), {"action": "store_true", "help": "show how each unit changes"}),
    "verbose": (("-v", "--verbose"), {"action": "count", "default": 0, "help": "show every step"}),
    "upgrade": (
        ("--upgrade",),
        {"nargs": "*", "metavar": "NAME", "help": "move these pins, or `sizes`, or all"},
    ),
    "models": (("--models",), {"action": "store_true", "help": "delete the models too"}),
    "data": (("--data",), {"action": "store_true", "help": "delete the apps' volumes too"}),
    "previous": (
        ("--previous",),
        {"action": "store_true", "help": "also delete what a rollback would need"},
    ),
    "dry": (("--dry",), {"action": "store_true", "help": "list, and change nothing"}),
    "accept-hazards": (
        ("--accept-hazards",),
        {"action": "store_true", "help": "install and keep what is known to harm a Spark"},
    ),
    "watch": (("--watch",), {"action": "store_true", "help": "draw it live, until Ctrl-C"}),
    "deep": (
        ("--deep",),
        {"action": "store_true", "help": "hash every file, and load on-demand models"},
    ),
    "report": (
        ("--report",),
        {"type": Path, "metavar": "FILE", "help": "also write it for a maintainer, anonymised"},
    ),
    "with-text": (
        ("--with-text",),
        {"action": "store_true", "help": "keep logs, arguments and variables in the report"},
    ),
    "junit": (("--junit",), {"metavar": "FILE", "help": "also write JUnit XML"}),
    "hosts": (("--hosts",), {"type": int, "default": 2, "help": "how many (default 2)"}),
    "name": (("--name",), {"default": "default", "help": "the lab's name"}),
    "recipe": (("recipe",), {"metavar": "RECIPE", "help": "a sparkrun or eugr recipe's file"}),
    "workers": (("--workers",), {"action": "append", "metavar": "HOST,...", "help": "more hosts"}),
    "mods": (("--mods",), {"metavar": "DIR", "help": "the folder that holds the recipe's mods"}),
    "repository": (("repository",), {"metavar": "MODEL", "help": "org/repo, or a model's name"}),
    "client": (
        ("client",),
        {"metavar": "CLIENT", "help": "claude-code, codex, opencode, continue, openai, anthropic"},
    ),
    "part": (
        ("part",),
        {"nargs": "?", "choices": ("scrape", "rules"), "help": "print only this file"},
    ),
    "alias": (("--model",), {"metavar": "NAME", "help": "the chat model to use first"}),
    "service": (("service",), {"metavar": "SERVICE", "help": "its name, or HOST/SERVICE"}),
    "target": (("target",), {"metavar": "NAME", "help": "a host, a service, or HOST/SERVICE"}),
    # These verbs never ask, but a script may say so to every verb alike.
    "unasked": (("-y", "--yes"), {"action": "store_true", "help": argparse.SUPPRESS}),
    "for": (
        ("--for",),
        {"dest": "length", "metavar": "TIME", "help": "resume by itself after TIME"},
    ),
    "job": (("job",), {"metavar": "JOB", "help": "its name, or HOST/JOB"}),
    "words": (("words",), {"nargs": "*", "metavar": "-- WORD", "help": "added to its command"}),
    "detach": (("--detach",), {"action": "store_true", "help": "return once it has started"}),
    "stop": (("--stop",), {"action": "store_true", "help": "end it, if it is running"}),
    "follow": (("-f", "--follow"), {"action": "store_true", "help": "go on until Ctrl-C"}),
    "lines": (("-n", "--lines"), {"type": _whole, "help": "how many of each host (100)"}),
    "since": (("--since",), {"metavar": "TIME", "help": "all lines of the last TIME, such as 2h"}),
    "port": (("--port",), {"type": _whole, "help": "the local port, or 0 for any free one"}),
    "markdown": (("--markdown",), {"action": "store_true", "help": "report as Markdown"}),
    "llama-bench": (
        ("--llama-bench",),
        {"metavar": "SERVICE", "help": "stop it, sweep it with llama-bench, and restore it"},
    ),
    "users": (("--users",), {"type": _count, "metavar": "N", "help": "have N users ask at once"}),
    "turns": (
        ("--turns",),
        {"type": _count, "metavar": "N", "help": "hold conversations of N turns"},
    ),
    "prompts": (
        ("--prompts",),
        {"metavar": "KINDS|FILE", "help": "any of code,edit,prose (default: all), or your own"},
    ),
    "temperature": (
        ("--temperature",),
        {"type": float, "default": 0, "help": "of each request (0)"},
    ),
    "time": (("--time",), {"default": "30m", "help": "the most that it may be down (30m)"}),
    "full": (("--full",), {"action": "store_true", "help": "try every combination, and drop none"}),
    "depths": (("--depths",), {"metavar": "N,...", "help": "of the sweep (0,4k,8k,16k,32k)"}),
    "host": (
        ("host",),
        {"nargs": "*", "metavar": "HOST", "help": "[USER@]ADDRESS[:PORT]; by default, @local"},
    ),
    "folder": (("--folder",), {"default": ".", "metavar": "DIR", "help": "where to write"}),
    "model": (("--model",), {"help": "what to serve: a name, or org/repo:QUANT"}),
    "listen": (
        ("--listen",),
        {"default": "localhost", "metavar": "WHERE", "help": "`lan` opens it to the network"},
    ),
    "llama-cpp": (("--llama-cpp",), {"metavar": "SOURCE", "help": "a ref, archive or binaries"}),
    "ssh-config": (("-F", "--ssh-config"), {"metavar": "FILE", "help": "as for ssh"}),
}
# Each verb's module, its purpose and its flags.
_VERBS = {
    "init": (
        "init",
        "read hosts, and write a fleet folder",
        "host folder model listen llama-cpp ssh-config",
    ),
    "key": ("key", "make a key for the gateway, and print the line to commit", "holder"),
    "schema": ("schema", "print the JSON Schema of the fleet's files", ""),
    "check": ("offline", "validate the fleet and show its memory budget", "json locked"),
    "fit": ("fit", "show which quants of a model fit, and for how many", "repository json limit"),
    "lock": ("offline", "pin the versions of models, images and llama.cpp", "json upgrade yes"),
    "render": ("offline", "print the units and files", "json locked limit"),
    "plan": (
        "deploy",
        "show what would change; exits 3 if anything",
        "json locked limit take-over overwrite forget accept-data diff verbose",
    ),
    "apply": (
        "deploy",
        "make the hosts match the fleet's files",
        "yes json locked limit take-over overwrite forget accept-data diff verbose",
    ),
    "status": (
        "status",
        "show the fleet, and what is wrong with it",
        "watch json report with-text locked limit verbose",
    ),
    "verify": (
        "verify",
        "test the hosts against the fleet's files",
        "json junit deep locked limit verbose",
    ),
    "logs": (
        "logs",
        "show the log of a service, an app, a job or the gateway",
        "service follow lines since limit",
    ),
    "tunnel": (
        "tunnel",
        "forward a port of this machine to a service or an app",
        "service port limit",
    ),
    "connect": ("connect", "print a client's settings for this fleet", "client alias limit"),
    "monitoring": ("connect", "print Prometheus's scrape settings and alert rules", "part limit"),
    "restart": (
        "day_to_day",
        "restart a service, one replica at a time",
        "service unasked limit verbose",
    ),
    "pause": (
        "day_to_day",
        "free the memory of a host or a service",
        "target for unasked limit verbose",
    ),
    "resume": (
        "day_to_day",
        "end a pause, and apply",
        "target unasked locked limit overwrite accept-data verbose",
    ),
    "run": (
        "run",
        "run a job once, in memory that it borrows",
        "job words detach stop yes locked limit verbose",
    ),
    "ota": (
        "ota",
        "update the system, a serving group at a time",
        "yes dry accept-hazards locked limit overwrite verbose",
    ),
    "bench": (
        "bench",
        "measure the speed of each service and link",
        "json markdown users turns llama-bench depths yes locked limit verbose",
    ),
    "tune": (
        "tune",
        "measure other settings of a service, and print the fastest",
        "service prompts users temperature time full json yes locked limit verbose",
    ),
    "prune": (
        "deploy",
        "delete the models, builds and images that are not in use",
        "yes dry previous locked limit overwrite verbose",
    ),
    "destroy": (
        "deploy",
        "remove what sparkform made",
        "yes dry models data limit overwrite verbose",
    ),
}
_LAB_VERBS = {
    "up": ("boot hosts, and write their inventory", "hosts name"),
    "down": ("remove a lab", "name"),
    "demo": ("converge a lab, ask it a question, and clean up", ""),
}


def main(arguments: list[str] | None = None) -> int:
    command = parser()
    given = sys.argv[1:] if arguments is None else arguments
    # argparse loses the words after `--` if a flag stands before it.
    end = given.index("--") if given[:1] == ["run"] and "--" in given else len(given)
    options = command.parse_args(given[:end])
    if given[end:]:
        options.words += given[end + 1 :]
    if options.version:
        from importlib.metadata import version

        print(f"sparkform {version('sparkform')}")
        return 0
    if "verb" not in options:
        command.print_help(sys.stderr)
        return BAD_INPUT
    # Imported late, so that `check` does not wait for pyinfra.
    module = import_module(f"sparkform.cli.{options.module}")
    try:
        status = int(getattr(module, options.verb)(options))
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has had enough, as `head` does.
        discard(sys.stdout)
        return FAILED
    except OSError as error:
        show(f"sparkform: {error}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return FAILED
    except Exception as error:
        # Late too, since `apply` itself has no use for pydantic.
        from sparkform.spec import BadInput

        if not isinstance(error, BadInput):
            raise
        show(str(error), file=sys.stderr)
        return BAD_INPUT


def parser() -> argparse.ArgumentParser:
    command = argparse.ArgumentParser(
        "sparkform", description="Converge DGX Sparks to a declared state."
    )
    command.add_argument("--version", action="store_true", help="print the version")
    verbs = command.add_subparsers(metavar="VERB")
    for verb, (module, purpose, flags) in _VERBS.items():
        _add_verb(verbs, verb, module, purpose, f"inventory {flags}")
    _add_verb(
        verbs, "import", "recipe", "print a recipe as a service", "recipe workers mods listen"
    )
    # `import` is no name for a function.
    verbs.choices["import"].set_defaults(verb="print_service")
    lab = verbs.add_parser("lab", help="disposable hosts, for the demo and for tests")
    lab_verbs = lab.add_subparsers(required=True, metavar="VERB")
    for verb, (purpose, flags) in _LAB_VERBS.items():
        _add_verb(lab_verbs, verb, "lab", purpose, flags)
    return command


def _add_verb(verbs: Any, verb: str, module: str, purpose: str, flags: str) -> None:
    parser = verbs.add_parser(verb, help=purpose, description=purpose)
    parser.set_defaults(verb=verb, module=module)
    for names, settings in (_FLAGS[flag] for flag in flags.split()):
        parser.add_argument(*names, **settings)
