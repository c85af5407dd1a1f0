"""The generated blocks of docs/reference/performance.md, as Markdown."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from results import NAMES, OUR_STORES, STORES, Line, Results
from targets import targets

QUIET_CORES = 0.2  # As in peers/meter.py, which needs more than the standard library.
AT_MOST_ONCE = ("once", "run-once")
SETTINGS = {
    ("onceward", "ask"): "default",
    ("onceward", "look-up"): "look-up and `settle`",
    ("dbos", "once"): "child workflow with `max_recovery_attempts=0`",
    ("temporal", "once"): "`maximum_attempts=1`",
    ("restate", "once"): '`maxAttempts: 1`, `onMaxAttempts: "pause"`',
    ("restate", "run-once"): "`ctx.run` with `maxRetryAttempts: 1`",
    ("10xgraph", "tool"): "approval inside the tool",
    ("10xgraph", "nodes"): "approval in its own node",
}


def table(head: str, rows: Iterable[Sequence[str]]) -> str:
    """`head` has the columns' titles, with a bar between them."""
    titles, body = head.split(" | "), [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {head} |", "|---" * len(titles) + "|", *body]) if body else "Not measured."


def number(value: float | None) -> str:
    """About three digits."""
    return "" if value is None else f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def cells(line: Line, *fields: str) -> list[str]:
    return [number(line.get(field)) for field in fields]


def subject(line: Line) -> list[str]:
    return [NAMES[line["peer"]], STORES[line["store"]]]


def judged(results: Results) -> str:
    return table("Measure | Target | Measured | Result", (target.row() for target in targets(results)))


def configurations(results: Results, concurrency: int) -> list[Line]:
    """Fastest first. Of a rival's configurations on one store, only the best."""
    lines = results.where(section="refund", concurrency=concurrency)
    best = {
        (line["peer"], line["store"], line["peer"] == "onceward" and line["variant"]): line
        for line in sorted(lines, key=lambda line: line["threads_per_s"])
    }
    return sorted(best.values(), key=lambda line: -line["threads_per_s"])


def speed(results: Results, concurrency: int) -> str:
    def row(line: Line) -> list[str]:
        spread = " to ".join(dict.fromkeys(number(end(line["runs"])) for end in (min, max)))
        costs = cells(line, "p50_ms", "p99_ms", "cpu_ms_per_thread")
        return [*subject(line), line["variant"], number(line["threads_per_s"]), spread, *costs]

    head = "Runtime | Store | Variant | Threads/s | Range | p50 ms | p99 ms | CPU ms per thread"
    return table(head, map(row, configurations(results, concurrency)))


def python(results: Results) -> str:
    def row(line: Line) -> list[str]:
        rivals = results.where(section="python", peer="langgraph", concurrency=line["concurrency"])
        ratio = line["threads_per_s"] / max(rival["threads_per_s"] for rival in rivals)
        spread = " to ".join(dict.fromkeys(number(end(line["runs"])) for end in (min, max)))
        side = [str(line["concurrency"]), NAMES[line["peer"]], line["variant"]]
        costs = cells(line, "p50_ms", "p99_ms", "cpu_ms_per_thread")
        return [*side, number(line["threads_per_s"]), spread, f"{number(ratio)}×", *costs]

    lines = results.where(section="python", test="speed")
    lines.sort(key=lambda line: (-line["concurrency"], -line["threads_per_s"]))
    head = "At once | Runtime | Calls | Threads/s | Range | Against LangGraph | p50 ms | p99 ms | CPU ms per thread"
    others = max((max(line["other_cores"]) for line in lines), default=0)
    warning = f"\n\nOther programs used up to {number(others)} cores during these timings, so the ratios are rough."
    return table(head, map(row, lines)) + (warning if others > QUIET_CORES else "")


def long(results: Results) -> str:
    rows = (
        [*subject(line), f"{line['rounds']:,}", number(line["seconds"]), number(line["bytes"] / 1e6)]
        for store in OUR_STORES
        for line in results.where(section="long", store=store)
    )
    return table("Runtime | Store | Rounds | Seconds | Stored MB", rows)


def turns(results: Results) -> str:
    fields = ("early_cpu_ms", "late_cpu_ms", "rss_mb")
    rows = ([STORES[line["store"]], *cells(line, *fields)] for line in results.where(test="turns"))
    return table("Store | CPU ms, turn 200 | CPU ms, turn 2,000 | MB at the end", rows)


def children(results: Results) -> str:
    lines = results.where(test="children")
    rows = ([STORES[line["store"]], f"{line['children']:,}", *cells(line, "ms")] for line in lines)
    return table("Store | Children | ms", rows)


def nodes(results: Results) -> str:
    fields = ("threads_per_s", "p50_ms", "p99_ms", "cpu_ms_per_thread")
    rows = ([str(line["nodes"]), *cells(line, *fields)] for line in results.where(test="nodes"))
    return table("Nodes | Threads/s | p50 ms | p99 ms | CPU ms per thread", rows)


def flood(results: Results) -> str:
    fields = ("quiet_ms", "flooded_ms", "quiet_p99_ms", "flooded_p99_ms", "peak_rss_mb")
    rows = ([STORES[line["store"]], *cells(line, *fields)] for line in results.where(test="flood"))
    return table("Store | Quiet, p50 ms | In the flood, p50 ms | Quiet, p99 ms | In the flood, p99 ms | Peak MB", rows)


def full(results: Results) -> str:
    def row(fill: Line) -> list[str]:
        runs = {line["variant"]: line for line in results.where(section="full", store=fill["store"])}
        rates = [number(runs.get(variant, {}).get("threads_per_s")) for variant in ("empty", "full")]
        return [STORES[fill["store"]], f"{fill['stored_threads']:,}", number(fill["bytes"] / 1e9), *rates]

    head = "Store | Threads stored | GB | Threads/s, empty | Threads/s, full"
    return table(head, map(row, results.where(section="full", test="fill")))


def slow(results: Results) -> str:
    rows = (
        [
            STORES[line["store"]],
            f"{line['threads']:,}",
            *cells(line, "rss_mb", "peak_rss_mb"),
            str(line["repeated_calls"]),
        ]
        for line in results.where(test="slow")
    )
    return table("Store | Threads | MB while they wait | Peak MB | Calls repeated after a lapsed lease", rows)


def waiting(results: Results) -> str:
    fields = ("cpu_ms_per_s", "database_cpu_ms_per_s", "rss_mb", "first_page_ms")
    rows = (
        [STORES[line["store"]], f"{line['waiting']:,}", *cells(line, *fields)] for line in results.where(test="waiting")
    )
    return table("Store | Waiting | Worker's CPU, ms/s | PostgreSQL's CPU, ms/s | Worker's MB | First page, ms", rows)


def start(results: Results) -> str:
    ours = [[*subject(line), *cells(line, "ready_ms", "rss_mb"), ""] for line in results.where(test="serve")]
    theirs = [
        [*subject(line), number(1000 * line["worker_start_s"]), *cells(line, "worker_rss_mb", "server_rss_mb")]
        for line in results.where(test="idle")
    ]
    return table("Runtime | Store | Restart, ms | Worker's MB | Its own server's MB", ours + theirs)


def trials(results: Results) -> dict[tuple[str, str, str], dict[str, Line]]:
    """Each configuration's lines by scenario, Onceward's first."""
    rows: defaultdict[tuple[str, str, str], dict[str, Line]] = defaultdict(dict)
    for line in results.where(section="safety") + results.where(section="rival-safety"):
        if "payments" in line:
            rows[line["peer"], line["store"], line["variant"]][line["test"]] = line
    return rows


def configuration(peer: str, store: str, variant: str) -> list[str]:
    return [NAMES[peer], STORES[store], SETTINGS.get((peer, variant), variant)]


def paid_twice(line: Line | None) -> str:
    return "" if line is None else f"{sum(count > 1 for count in line['payments'])} of {len(line['payments'])}"


def safety(results: Results, at_most_once: bool) -> str:
    scenarios = ["control", "kill", "race", "stop"] + ["kill_server"] * at_most_once
    rows = (
        [*configuration(*key), *(paid_twice(lines.get(scenario)) for scenario in scenarios)]
        for key, lines in trials(results).items()
        if (key[2] in AT_MOST_ONCE) == at_most_once
    )
    head = "Runtime | Store | Setting | No fault | Kill | Race | Stop"
    return table(head + " | Server killed too" * at_most_once, rows)


def aftermath(results: Results) -> str:
    def told(line: Line) -> list[str]:
        ends = sorted({"error" if outcome.startswith("raised") else outcome for outcome in line["outcomes"]})
        return [f"{line['payments'].count(1)} of {len(line['payments'])}", " or ".join(ends)]

    rows = (
        [*configuration(*key), *told(lines["kill"]), *told(lines["kill_unpaid"])]
        for key, lines in trials(results).items()
        if {"kill", "kill_unpaid"} <= lines.keys() and (key[0] == "onceward" or key[2] == "once")
    )
    return table("Runtime | Store | Setting | Kill: paid once | Ends as | Lost request: paid once | Ends as", rows)


def runs(results: Results) -> str:
    def disturbance(section: str) -> str:
        found = [line["other_cores"] for line in results.where(section=section) if "other_cores" in line]
        return number(max((max(cores) if isinstance(cores, list) else cores for cores in found), default=None))

    setups = results.where(test="setup")
    rows = (
        [line["section"], line["date"], line.get("commit", ""), line["command"], disturbance(line["section"])]
        for line in setups
    )
    syncs = [line["fdatasync_ms"] for line in setups if "fdatasync_ms" in line]
    machines: defaultdict[str, list[str]] = defaultdict(list)
    for line in setups:
        versions = ", ".join(f"{name} {number}" for name, number in line["versions"].items())
        machines[f"{line['hardware']}. {versions}."].append(line["section"])
    return "\n\n".join(
        [
            table("Section | Date | Commit | Command | Most cores used by other programs", rows),
            "\n".join(f"- {', '.join(sections)}: {machine}" for machine, sections in machines.items()),
            *([f"An `fdatasync` took {min(syncs)} to {max(syncs)} ms."] if syncs else []),
        ]
    )
