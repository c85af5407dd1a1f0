"""The targets, each judged from the results."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from results import OUR_STORES, RIVALS, STORES, Results

COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt, "over": operator.gt}
MILLION = 1_000_000


@dataclass(frozen=True)
class Target:
    measure: str
    comparison: str
    bound: float
    unit: str
    figure: Callable[[], float]  # Raises LookupError if a part of it was not measured.

    def row(self) -> list[str]:
        wanted = f"{self.comparison} {self.bound:g}{self.unit}"
        try:
            figure = self.figure()
        except LookupError:
            return [self.measure, wanted, "", "not measured"]
        verdict = "met" if COMPARISONS[self.comparison](figure, self.bound) else "**missed**"
        return [self.measure, wanted, f"{figure:.{1 if figure >= 10 else 2}f}{self.unit}", verdict]


def targets(results: Results) -> list[Target]:
    stores = [list(for_store(results, store)) for store in OUR_STORES]

    def ours(store: str, variant: str) -> float:
        return results.rate(peer="onceward", store=store, variant=variant, concurrency=64)

    def over_rivals() -> float:
        return ours("sqlite", "in-process") / max(results.rate(peer=peer, concurrency=64) for peer in RIVALS)

    def over_rust() -> float:
        return ours("postgres", "in-process") / results.rate(peer="dbos-rust", concurrency=64)

    def over_rust_alone() -> float:
        alone = results.rate(peer="onceward", store="postgres", concurrency=1)
        return alone / results.rate(peer="dbos-rust", concurrency=1)

    def python_over_langgraph(concurrency: int) -> float:
        def best(peer: str) -> float:
            lines = results.where(section="python", peer=peer, concurrency=concurrency)
            return float(sorted(line["threads_per_s"] for line in lines)[-1])

        return best("onceward-python") / best("langgraph")

    return [
        Target("In Python, 64 at once against LangGraph", "at least", 20, "×", lambda: python_over_langgraph(64)),
        Target("In Python, one at a time against LangGraph", "at least", 3, "×", lambda: python_over_langgraph(1)),
        Target("64 at once against the best of five rivals, SQLite", "at least", 10, "×", over_rivals),
        Target("64 at once against DBOS for Rust, PostgreSQL", "over", 1, "×", over_rust),
        Target("One at a time against DBOS for Rust, PostgreSQL", "over", 1, "×", over_rust_alone),
        *(target for pair in zip(*stores, strict=True) for target in pair),
    ]


def for_store(results: Results, store: str) -> Iterator[Target]:
    def target(measure: str, comparison: str, bound: float, unit: str, figure: Callable[[], float]) -> Target:
        return Target(f"{measure}, {STORES[store]}", comparison, bound, unit, figure)

    def ours(section: str, field: str, **wanted: object) -> float:
        return float(results.one(section=section, peer="onceward", store=store, **wanted)[field])

    def of_floor(concurrency: int) -> float:
        rate = ours("refund", "threads_per_s", variant="in-process", concurrency=concurrency)
        return 100 * rate / results.rate(peer="floor", store=store, concurrency=concurrency)

    def over_restate() -> float:
        return ours("refund", "threads_per_s", variant="HTTP") / results.rate(peer="restate", concurrency=64)

    def actions_over_threads() -> float:
        actions = ours("refund", "threads_per_s", variant="actions over HTTP")
        return actions / ours("refund", "threads_per_s", variant="HTTP")

    def with_budget() -> float:
        without = ours("refund", "threads_per_s", variant="in-process", concurrency=64)
        return 100 * ours("refund", "threads_per_s", variant="one shared budget") / without

    def of_dbos(field: str) -> float:
        theirs = results.one(section="long", peer="dbos", store=store, rounds=1000)
        return ours("long", field, rounds=1000) / float(theirs[field])

    def growth(field: str) -> float:
        return ours("long", field, rounds=10_000) / ours("long", field, rounds=1000)

    def late_turn() -> float:
        return ours("bounds", "late_cpu_ms", test="turns") / ours("bounds", "early_cpu_ms", test="turns")

    def more_children() -> float:
        return ours("bounds", "ms", children=1000) / ours("bounds", "ms", children=100)

    def flooded() -> float:
        return ours("bounds", "flooded_ms", test="flood") / ours("bounds", "quiet_ms", test="flood")

    def of_empty() -> float:
        if ours("full", "stored_threads", test="fill") < MILLION:
            raise LookupError("the store was smaller")
        return 100 * ours("full", "threads_per_s", variant="full") / ours("full", "threads_per_s", variant="empty")

    def of_restart() -> float:
        fastest_s = min(results.one(section="start", peer=peer)["worker_start_s"] for peer in RIVALS)
        return 100 * ours("start", "ready_ms") / (1000 * float(fastest_s))

    share, times_restate = (45, 8) if store == "sqlite" else (35, 5)
    yield target("64 at once against the floor", "at least", share, "%", lambda: of_floor(64))
    yield target("One at a time against the floor", "at least", 50, "%", lambda: of_floor(1))
    yield target("64 at once over HTTP against Restate", "at least", times_restate, "×", over_restate)
    yield target("Actions over HTTP against refund threads", "at least", 1, "×", actions_over_threads)
    yield target("Rate with one shared budget against none", "at least", 80, "%", with_budget)
    yield target("CPU of turn 2,000 against turn 200", "under", 1.5, "×", late_turn)
    yield target("Time of 1,000 children against 100", "at most", 12, "×", more_children)
    yield target("An approval in a flood against a quiet one", "under", 5, "×", flooded)
    yield target("Memory in a flood", "under", 1024, " MB", lambda: ours("bounds", "peak_rss_mb", test="flood"))
    yield target("Speed of 1,000 rounds against DBOS", "at least", 5, "×", lambda: 1 / of_dbos("seconds"))
    yield target("Bytes of 1,000 rounds against DBOS", "at most", 100, "%", lambda: 100 * of_dbos("bytes"))
    yield target("Time of 10,000 rounds against 1,000", "at most", 12, "×", lambda: growth("seconds"))
    yield target("Bytes of 10,000 rounds against 1,000", "at most", 12, "×", lambda: growth("bytes"))
    yield target("Rate with 1,000,000 threads stored against none", "at least", 70, "%", of_empty)
    yield target("Peak memory of 10,000 model calls", "under", 500, " MB", lambda: ours("slow", "peak_rss_mb"))
    yield target("Memory of an idle server", "under", 25, " MB", lambda: ours("start", "rss_mb"))
    yield target("Time to ready against the fastest rival's restart", "under", 10, "%", of_restart)
