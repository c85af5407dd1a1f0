"""The peak memory of migrating and copying a large store."""

import os
import subprocess
import sys
import time

from rig import CURRENT, Postgres, Sqlite, expect

LIMIT_MB = 200


def measure(what, store, *arguments):
    began = time.monotonic()
    process = store.start(CURRENT, *arguments, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    expect(status == 0, what)
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(f"{what}: {peak_mb:.0f} MB at the peak, {time.monotonic() - began:.0f} s")
    expect(peak_mb < LIMIT_MB, f"{what} takes under {LIMIT_MB} MB")


def run(folder, threads):
    for source_kind, target_kind in [(Sqlite, Postgres), (Postgres, Sqlite)]:
        source = source_kind(folder)
        target = target_kind(folder)
        source.fill(threads)
        measure(f"migrate {source_kind.__name__}", source, "migrate")
        copy = ["copy", "--from", source.url, "--to", target.url, "--yes"]
        measure(f"copy {source_kind.__name__} to {target_kind.__name__}", source, *copy)
        expect(target.counts() == [threads, 2 * threads, threads], "the target has every row")
        source.remove()
        target.remove()
