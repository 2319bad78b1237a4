"""Run a script's duels, each in a process of its own, and time their sides."""

import argparse
import subprocess
import sys
from collections.abc import Callable

from contestants import timed
from harness import make_environment


def first_and_warm(run: Callable, repeat_seconds: float = 1.0) -> tuple[float, float]:
    """Return the seconds of a first call, and the best of the calls after it."""
    seconds = [timed(run)[0], timed(run)[0]]
    while sum(seconds[1:]) < repeat_seconds:
        seconds.append(timed(run)[0])
    return seconds[0], min(seconds[1:])


def report(title: str, ours: tuple[float, float], **others: float) -> None:
    """Print our first and warm times, and how many times as long each of `others` takes."""
    rest = (f"{name} {seconds:.3g} ({seconds / ours[1]:.2f}x)" for name, seconds in others.items())
    print(f"{title:<44} first {ours[0]:5.2f}  warm {ours[1]:<8.3g}", *rest, sep="  ", flush=True)


def main(duels: dict[str, Callable[[argparse.Namespace], None]], description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help="the starts of duels' names; all by default")
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has glmnet")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        duels[arguments.here](arguments)
        return
    chosen = [name for name in duels if name.startswith(tuple(arguments.names) or "")]
    if not chosen:
        parser.error(f"no such duel; there are {', '.join(duels)}")
    for name in chosen:
        command = [sys.executable, sys.argv[0], "--here", name, "--rscript", arguments.rscript]
        subprocess.run(command, env=make_environment(), check=True)
