"""Rewrites the chart and the marked blocks of docs/reference/performance.md from bench/results.jsonl.

It needs only Python's standard library: `python3 bench/compare/report.py`.
"""

import re
from collections.abc import Callable
from functools import partial

import chart
import tables
from results import BENCH, Results

DOCS = BENCH.parent / "docs"
BLOCKS: dict[str, Callable[[Results], str]] = {
    "targets": tables.judged,
    "speed-64": partial(tables.speed, concurrency=64),
    "speed-1": partial(tables.speed, concurrency=1),
    "safety": partial(tables.safety, at_most_once=False),
    "at-most-once": partial(tables.safety, at_most_once=True),
    "aftermath": tables.aftermath,
    "python": tables.python,
    "long": tables.long,
    "turns": tables.turns,
    "children": tables.children,
    "nodes": tables.nodes,
    "flood": tables.flood,
    "full": tables.full,
    "slow": tables.slow,
    "waiting": tables.waiting,
    "start": tables.start,
    "runs": tables.runs,
}


def write() -> None:
    results, page = Results.read(), DOCS / "reference/performance.md"
    text = page.read_text()
    for name, block in BLOCKS.items():
        found = re.search(f"<!-- results: {name} -->(.*?)<!-- end -->", text, re.DOTALL)
        if not found:
            raise SystemExit(f"{page} has lost its marker `<!-- results: {name} -->`")
        text = f"{text[: found.start(1)]}\n\n{block(results)}\n\n{text[found.end(1) :]}"
    page.write_text(text)
    (DOCS / "images").mkdir(exist_ok=True)
    (DOCS / "images/performance.svg").write_text(chart.draw(results))


if __name__ == "__main__":
    write()
