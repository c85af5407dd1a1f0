"""Migrations and copies are killed at moments that are spread over their whole length."""

import collections
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from rig import CURRENT, RELEASED, Postgres, expect, until

THREADS = 10_000
MIGRATION_KILLS = 16
COPY_KILLS = 10


def start(store, first_words, *arguments):
    """Returns once the command has printed these words."""
    process = store.start(CURRENT, *arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    lines = []
    for line in process.stderr:
        if first_words in line:
            return process
        lines.append(line)
    raise SystemExit(f"FAILED: `{arguments[0]}` ended early: {lines}")


def length(process):
    began = time.monotonic()
    _, errors = process.communicate()
    expect(process.returncode == 0, errors)
    return time.monotonic() - began


def kill(process, *stores):
    process.kill()
    process.communicate()
    # The server goes on with the statement that it has.
    for store in stores:
        if isinstance(store, Postgres):
            until("its sessions end", lambda store=store: store.number(f"SELECT count(*) {store.sessions()}") == 0)


def filled(new_store, threads):
    store = new_store()
    store.fill(threads)
    return store


def migrations(new_store):
    store = filled(new_store, THREADS)
    counts = store.counts()
    whole = length(start(store, "migrating the store", "migrate"))
    formats = collections.Counter()
    for number in range(MIGRATION_KILLS):
        if store.format() != 1:
            store.remove()
            store = filled(new_store, THREADS)
        ends_session = isinstance(store, Postgres) and number % 2 == 1
        if ends_session:
            process = end_session_half_way(store)
        else:
            process = start(store, "migrating the store", "migrate")
            time.sleep(1.2 * whole * number / MIGRATION_KILLS)
        kill(process, store)
        found = store.format()
        formats[found] += 1
        # Format 1 must still suit the release.
        store.must_run(RELEASED if found == 1 else CURRENT, "threads")
        expect(store.counts() == counts, "a killed migration loses no row")
        if found != 1:
            expect(store.number("SELECT count(*) FROM effect_kinds") == 3, "a migration that counts is whole")
    store.must_run(CURRENT, "migrate")
    expect(formats[1] > 0, "a kill came before the commit")
    print(f"  {MIGRATION_KILLS} killed migrations left these formats, and each store opened: {dict(formats)}")


def end_session_half_way(store):
    """PostgreSQL finishes the migration of a client that has died, so this stops it on the server's side."""
    waiting = f"{store.sessions()} AND wait_event_type = 'Lock'"
    block = f"""
        LOCK effects;
        DO $$ BEGIN
            FOR try IN 1 .. 6000 LOOP
                PERFORM pg_sleep(0.01), pg_stat_clear_snapshot();
                EXIT WHEN (SELECT bool_or(pg_terminate_backend(pid, 5000)) {waiting});
            END LOOP;
        END $$"""
    locks = "SELECT count(*) FROM pg_locks WHERE relation = 'effects'::regclass AND mode = 'AccessExclusiveLock'"
    with ThreadPoolExecutor() as pool:
        blocker = pool.submit(store.sql, block)
        until("the table is locked", lambda: store.number(locks) > 0)
        process = start(store, "migrating the store", "migrate")
        blocker.result()
    return process


def copies(new_source, new_target):
    def pair():
        source = filled(new_source, THREADS // 5)
        target = new_target()
        return source, target, ["copy", "--from", source.url, "--to", target.url, "--yes"]

    def opens(store):
        return store.run(CURRENT, "threads")[0] == 0

    source, target, copy = pair()
    counts = source.counts()
    whole = length(start(source, "Copying", *copy))
    outcomes = collections.Counter()
    source, target, copy = pair()
    for number in range(COPY_KILLS):
        process = start(source, "Copying", *copy)
        time.sleep(1.2 * whole * (number + 1) / COPY_KILLS)
        kill(process, source, target)
        usable = [name for name, store in [("source", source), ("target", target)] if opens(store)]
        expect(len(usable) < 2, "the two stores are never both usable")
        outcomes[usable[0] if usable else "neither"] += 1
        if usable == ["source"] and number < COPY_KILLS - 1:
            continue
        if usable != ["target"]:
            source.must_run(CURRENT, *copy)
        expect(opens(target) and not opens(source), "running it again finishes the copy")
        expect(target.counts() == counts, "the target has every row")
        source, target, copy = pair()
    print(f"  {COPY_KILLS} killed copies left these usable, and each could be finished: {dict(outcomes)}")
