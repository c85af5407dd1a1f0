"""bench/results.jsonl: one JSON object a line, each in a section. A run replaces whole sections."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Line = dict[str, Any]

BENCH = Path(__file__).resolve().parent.parent
PATH = BENCH / "results.jsonl"
STORES = {"sqlite": "SQLite", "postgres": "PostgreSQL", "rocksdb": "RocksDB"}
OUR_STORES = ("sqlite", "postgres")
RIVALS = {
    "langgraph": "LangGraph",
    "dbos": "DBOS",
    "restate": "Restate",
    "10xgraph": "10xGraph",
    "temporal": "Temporal",
}
NAMES = {
    "floor": "Storage floor",
    "onceward": "Onceward",
    "onceward-python": "Onceward for Python",
    "dbos-rust": "DBOS for Rust",
    **RIVALS,
}


class Results:
    def __init__(self, lines: Iterable[Line]) -> None:
        self.lines = list(lines)

    @classmethod
    def read(cls) -> "Results":
        return cls(map(json.loads, PATH.read_text().splitlines()) if PATH.exists() else [])

    def replace(self, section: str, lines: Iterable[Line]) -> None:
        self.lines = [line for line in self.lines if line["section"] != section]
        self.lines += [{"section": section, **line} for line in lines]
        self.lines.sort(key=lambda line: line["section"])
        PATH.write_text("".join(json.dumps(line) + "\n" for line in self.lines))

    def where(self, **wanted: object) -> list[Line]:
        return [line for line in self.lines if all(line.get(key) == value for key, value in wanted.items())]

    def one(self, **wanted: object) -> Line:
        """Raises LookupError if it was not measured."""
        return self.where(**wanted)[0]

    def fastest(self, **wanted: object) -> Line:
        """The best configuration in the refund section. Raises LookupError if none was measured."""
        lines = self.where(section="refund", test="speed", **wanted)
        return sorted(lines, key=lambda line: line["threads_per_s"])[-1]

    def rate(self, **wanted: object) -> float:
        return float(self.fastest(**wanted)["threads_per_s"])
