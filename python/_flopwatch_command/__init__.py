"""The `flopwatch` command of the Python package.

It lies outside that package, since importing torch takes seconds and most of a gigabyte, which
`report` and `diff` are spared, and which `run` leaves to the script.
"""

import argparse
import os
import sys
from typing import Any

from . import _readers
from .launch import BAD_INPUT, refuse
from .options import OPTIONS
from .script import prepare_script

_ONLY_IN_CPP = "`bench` and `count` are in the C++ command, which `make demo` builds."


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "flopwatch",
        description="FLOPs and throughput of PyTorch training",
        epilog=_ONLY_IN_CPP,
    )
    commands = parser.add_subparsers(dest="command", required=True)

    run = commands.add_parser(
        "run",
        help="profile a training script, with no edit to it",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    for name, option in OPTIONS.items():
        run.add_argument(
            f"--{option.flag_name or name.replace('_', '-')}", dest=name, **option.flag
        )
    run.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is a module")
    run.add_argument("script", metavar="SCRIPT ...", nargs=argparse.REMAINDER)

    report = commands.add_parser("report", help="show a stored run, with its ranks merged")
    report.add_argument("path", metavar="DIR", help="a run's folder, or one of its JSON files")
    report.add_argument("--format", choices=["text", "json", "csv", "html"], default="text")

    diff = commands.add_parser("diff", help="show what has changed from one run to another")
    diff.add_argument("before", metavar="A")
    diff.add_argument("after", metavar="B")
    diff.add_argument(
        "--fail-above",
        metavar="PERCENT",
        type=float,
        help="exit with 1 if a step is so much slower",
    )

    doctor = commands.add_parser("doctor", help="show the device, its peak, and which timers work")
    doctor.add_argument("--device", default="")
    doctor.add_argument("--measure", action="store_true", help="time a large matrix product")
    return parser


def _run_tool(command: str, given: dict[str, Any]) -> int:
    if command == "report":
        _readers.print_report(os.fsencode(given["path"]), given["format"])
    elif command == "doctor":
        try:
            from flopwatch import _core
        except ImportError as error:
            refuse(error)
        _core.doctor(given["device"], given["measure"])
    else:
        before, after = os.fsencode(given["before"]), os.fsencode(given["after"])
        return int(_readers.print_diff(before, after, given["fail_above"]))
    return 0


def main() -> None:
    parser = _parser()
    if sys.argv[1:2] in (["bench"], ["count"]):
        parser.error(_ONLY_IN_CPP)
    given = vars(parser.parse_args())
    command = given.pop("command")
    try:
        if command != "run":
            sys.exit(_run_tool(command, given))
        start = prepare_script(given.pop("script", []), given.pop("is_module", False), given)
    except BAD_INPUT as error:
        refuse(error)
    start()
