"""Run this through scripts/try-upgrade."""

import sys
import tempfile
from functools import partial

import kills
import size
import under_load
from rig import Postgres, Sqlite


def try_both(folder):
    for kind, other in [(Sqlite, Postgres), (Postgres, Sqlite)]:
        print(kind.__name__)
        under_load.run(kind(folder))
        kills.migrations(partial(kind, folder))
        kills.copies(partial(kind, folder), partial(other, folder))


def main():
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as folder:
        match sys.argv[1:]:
            case []:
                try_both(folder)
            case ["size", threads] if threads.isdigit():
                size.run(folder, int(threads))
            case _:
                raise SystemExit("usage: scripts/try-upgrade [size THREADS]")
    print("ok")


main()
