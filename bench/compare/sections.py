"""What each section measures. A target's two sides are always in one section, so in one run."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from results import OUR_STORES, Line
from runner import Runner, fresh_store, onceward_bench, output, script

# Each rival's fastest variant on each of its stores.
BEST = (
    ("langgraph", "sqlite", "sync"),
    ("langgraph", "postgres", "async"),
    ("dbos", "sqlite", "step"),
    ("dbos", "postgres", "step"),
    ("10xgraph", "postgres", "tool"),
    ("restate", "rocksdb", "object"),
    ("temporal", "sqlite", "local"),
)
# Concurrency, connections and milliseconds of coalescing.
DBOS_RUST = ((1, 10, 0), (64, 10, 1), (64, 32, 1), (64, 64, 10))
FAULTS = ("control", "kill", "kill_unpaid", "race", "stop")
RIVAL_TRIALS = (
    ("langgraph", "sqlite", "sync", FAULTS),
    ("langgraph", "postgres", "sync", FAULTS),
    ("dbos", "sqlite", "step", FAULTS),
    ("dbos", "postgres", "step", FAULTS),
    ("dbos", "postgres", "once", FAULTS),
    ("restate", "rocksdb", "workflow", FAULTS),
    ("restate", "rocksdb", "object", FAULTS),
    ("restate", "rocksdb", "once", (*FAULTS, "kill_server")),
    ("restate", "rocksdb", "run-once", FAULTS),
    ("10xgraph", "postgres", "tool", FAULTS),
    ("10xgraph", "postgres", "nodes", FAULTS),
    ("temporal", "sqlite", "activity", FAULTS),
    ("temporal", "sqlite", "once", (*FAULTS, "kill_server")),
)


def label(peer: str, store: str, variant: str, test: str, **more: object) -> Line:
    return {"peer": peer, "store": store, "variant": variant, "test": test, **more}


def refund(run: Runner) -> None:
    """Threads a second: the floor, Onceward in-process and over HTTP, and every rival."""
    for _ in range(run.repeats):  # In turns, so that a slow minute weighs on both sides of a ratio.
        for store in OUR_STORES:
            floor_and_onceward(run, store)
        for concurrency, connections, coalesce in DBOS_RUST:
            variant = f"{connections} connections, {coalesce} ms"
            with fresh_store("postgres") as config:
                settings = ("--store", config.url(), "--connections", connections, "--coalesce-ms", coalesce)
                command = [os.environ["PEERS_DBOS_RUST"], *settings, *run.load(concurrency)]
                run.program(label("dbos-rust", "postgres", variant, "speed", concurrency=concurrency), config, command)
        with fresh_store("rocksdb") as config:
            command = script("restate", "restate_load.py", *run.load(64, warm_up=3))  # Node.js warms up slowly.
            run.program(label("restate", "rocksdb", "object, Rust client", "speed", concurrency=64), config, command)
    for peer, store, variant in BEST:
        run.peer(peer, store, variant, "speed")


def floor_and_onceward(run: Runner, store: str) -> None:
    for concurrency in (1, 64):
        with fresh_store(store) as config:
            command: list[object] = [os.environ["PEERS_FLOOR"], config.url(), concurrency, run.seconds]
            run.program(label("floor", store, "", "speed", concurrency=concurrency), config, command)
        with fresh_store(store) as config:
            command = onceward_bench("refund", config, *run.load(concurrency))
            run.program(label("onceward", store, "in-process", "speed", concurrency=concurrency), config, command)
    with fresh_store(store) as config:
        command = onceward_bench("refund", config, "--budget", *run.load(64))
        run.program(label("onceward", store, "one shared budget", "speed", concurrency=64), config, command)
    with fresh_store(store) as config:
        command = onceward_bench("http", config, *run.load(64))
        run.program(label("onceward", store, "HTTP", "speed", concurrency=64), config, command)
    with fresh_store(store) as config:
        command = onceward_bench("http-actions", config, *run.load(64))
        run.program(label("onceward", store, "actions over HTTP", "speed", concurrency=64), config, command)


def bounds(run: Runner) -> None:
    """A thread of 2,000 turns, a parent of 100 and of 1,000 children, one user's flood, and three nodes."""
    for nodes in (1, 3) * run.repeats:
        with fresh_store("postgres") as config:
            command = onceward_bench("http", config, "--nodes", nodes, *run.load(64))
            run.program(label("onceward", "postgres", "", "nodes", nodes=nodes), config, command)
    for store in OUR_STORES * run.repeats:
        for test in ("turns", "flood"):
            with fresh_store(store) as config:
                run.program(label("onceward", store, "", test), config, onceward_bench(test, config))
        for children in (100, 1000):
            with fresh_store(store) as config:
                command = onceward_bench("children", config, "--children", children)
                run.program(label("onceward", store, "", "children", children=children), config, command)


def long(run: Runner) -> None:
    """One thread of 1,000 and of 10,000 rounds, beside DBOS and LangGraph."""
    for store in OUR_STORES:
        for rounds in (1000, 10_000) * run.repeats:
            with fresh_store(store) as config:
                command = onceward_bench("long", config, "--rounds", rounds)
                run.program(label("onceward", store, "", "long", rounds=rounds), config, command)
        run.peer("dbos", store, "step", "long", "--rounds", 1000)
        run.peer("langgraph", store, "delta", "long", "--rounds", 1000)


def full(run: Runner) -> None:
    """The refund rate on a store that holds a million threads, and on an empty one."""
    for store in OUR_STORES:
        with fresh_store(store) as config, run.attempt(filling := label("onceward", store, "", "fill")):
            (filled,) = output(onceward_bench("fill", config, "--threads", run.stored_threads))
            run.lines.append(filling | filled)
            for _ in range(run.repeats):
                with fresh_store(store) as empty:
                    command = onceward_bench("refund", empty, *run.load(64))
                    run.program(label("onceward", store, "empty", "speed"), empty, command)
                command = onceward_bench("refund", config, *run.load(64))
                run.program(label("onceward", store, "full", "speed"), config, command)


def slow(run: Runner) -> None:
    """Memory with 10,000 threads inside model calls."""
    for store in OUR_STORES:
        with fresh_store(store) as config:
            run.program(label("onceward", store, "", "slow"), config, onceward_bench("slow", config))


def waiting(run: Runner) -> None:
    """An idle worker beside 100 and 100,000 waiting threads."""
    for store in OUR_STORES:
        for threads in (100, 100_000):
            with fresh_store(store) as config, run.attempt(label("onceward", store, "", "fill", waiting=threads)):
                output(onceward_bench("fill", config, "--threads", threads, "--waiting"))
                command = onceward_bench("idle", config, "--seconds", max(4, run.seconds))
                run.program(label("onceward", store, "", "waiting", waiting=threads), config, command)


def start(run: Runner) -> None:
    """Restart time and idle memory of `onceward serve`, and of the rivals' workers."""
    for store in OUR_STORES:
        with fresh_store(store) as config:
            command = onceward_bench("serve", config, "--program", os.environ["PEERS_ONCEWARD"])
            run.program(label("onceward", store, "", "serve"), config, command)
    fastest_stores = {peer: (store, variant) for peer, store, variant in reversed(BEST)}
    for peer, (store, variant) in reversed(fastest_stores.items()):
        run.peer(peer, store, variant, "idle")


def safety(run: Runner) -> None:
    """Onceward's payments under kills, races and freezes. The trials mostly wait, so they run side by side."""
    rows = [(store, variant) for variant in ("ask", "look-up") for store in OUR_STORES]
    with ThreadPoolExecutor(len(rows)) as pool:
        trials = [
            pool.submit(run.peer, "onceward", *row, "safety", "--port", 18210 + 10 * index, "--scenarios", *FAULTS)
            for index, row in enumerate(rows)
        ]
    for trial in trials:
        trial.result()
    run.lines.sort(key=lambda line: rows.index((line["store"], line["variant"])))


def rival_safety(run: Runner) -> None:
    """The same trials for the rivals."""
    for peer, store, variant, scenarios in RIVAL_TRIALS:
        run.peer(peer, store, variant, "safety", "--scenarios", *scenarios)


SECTIONS: dict[str, Callable[[Runner], None]] = {
    section.__name__.replace("_", "-"): section
    for section in (refund, bounds, long, full, slow, waiting, start, safety, rival_safety)
}
TIMED = ("refund", "bounds", "long", "full", "slow", "waiting", "start")
