"""Stores, and the two binaries that run on them."""

import contextlib
import os
import secrets
import shutil
import sqlite3
import subprocess
import time
from pathlib import Path

RELEASED = os.path.abspath(os.environ["ONCEWARD_RELEASED"])
CURRENT = os.path.abspath(os.environ["ONCEWARD"])


def expect(condition, what):
    if not condition:
        raise SystemExit(f"FAILED: {what}")


def until(what, condition):
    """Waits for a value. The limit only ends a run that hangs."""
    give_up = time.monotonic() + 180
    while not (value := condition()):
        expect(time.monotonic() < give_up, f"never happened: {what}")
        time.sleep(0.1)
    return value


class Store:
    """A new, empty database, with a config file that names it."""

    url: str

    def __init__(self, folder):
        self.name = f"s{secrets.token_hex(6)}"
        self.folder = Path(folder)
        self.config = self.folder / f"{self.name}.toml"

    def configure(self, tables=""):
        self.config.write_text(f'store = "{self.url}"\n{tables}')

    def number(self, query):
        return int(self.sql(query)[0][0])

    def start(self, binary, *arguments, env=None, **options):
        command = [binary, "--config", self.config, *arguments]
        return subprocess.Popen(command, env=env or {}, stdin=subprocess.DEVNULL, text=True, **options)

    def run(self, binary, *arguments, env=None):
        """The exit code, and all that the command printed."""
        process = self.start(binary, *arguments, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output, _ = process.communicate()
        return process.returncode, output

    def must_run(self, binary, *arguments):
        code, output = self.run(binary, *arguments)
        expect(code == 0, f"`{arguments[0]}` gave {code}: {output}")

    def fill(self, threads):
        """Creates a store of the release. Each thread has two events of 300 bytes, and a done effect."""
        self.must_run(RELEASED, "migrate")
        numbers = self.numbers(threads)
        body = "x" * 300
        self.script(f"""
            INSERT INTO threads (id, nonce, events, takeovers, nudged, on_hold, state, created_at, updated_at,
                over_since, tenant, owner, agent)
            SELECT {self.ID}, n, 2, 0, FALSE, FALSE, 'finished', n, n, n, 'default', 'user-' || (n % 99), 'billing'
            FROM {numbers};
            INSERT INTO events (thread, seq, time, append, body)
            SELECT {self.ID}, seq, n, n, '{body}' FROM {numbers} CROSS JOIN (SELECT 0 AS seq UNION ALL SELECT 1) seqs;
            INSERT INTO effects (thread, tag, created_at, updated_at, key_hash, claim, generation, idempotency_key,
                state, alarm, tenant, kind, key, args_hash, approvers)
            SELECT {self.ID}, 1, n, n, {self.HASH}, 0, 0, {self.ID}, 'done', FALSE, 'default', 'kind-' || (n % 3),
                'order-' || n, '00ff', '[]'
            FROM {numbers};
        """)

    def counts(self):
        return [self.number(f"SELECT count(*) FROM {table}") for table in ["threads", "events", "effects"]]


class Sqlite(Store):
    ID = "CAST(printf('%016d', n) AS BLOB)"
    HASH = "randomblob(24)"
    FENCED = "no such column: epoch"

    def __init__(self, folder):
        super().__init__(folder)
        self.file = self.folder / f"{self.name}.db"
        self.url = f"sqlite://{self.file}"
        self.configure()

    def connect(self):
        return contextlib.closing(sqlite3.connect(self.file, timeout=60))

    def sql(self, query):
        with self.connect() as connection:
            return connection.execute(query).fetchall()

    def script(self, statements):
        with self.connect() as connection:
            connection.executescript(f"PRAGMA journal_mode = OFF; {statements} PRAGMA journal_mode = WAL")

    def numbers(self, count):
        return f"(WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up LIMIT {count}) SELECT n FROM up)"

    def format(self):
        return self.number("PRAGMA user_version")

    def remove(self):
        for file in self.folder.glob(f"{self.name}.db*"):
            file.unlink()


class Postgres(Store):
    ID = "lpad(to_hex(n), 32, '0')::uuid"
    HASH = "substr(sha256(int4send(n)), 1, 24)"
    FENCED = "a newer Onceward has migrated this store"

    def __init__(self, folder):
        super().__init__(folder)
        self.server = os.environ["ONCEWARD_TEST_POSTGRES"]
        self.url = f"{self.server}?schema={self.name}&application_name={self.name}&connect_timeout=60"
        self.configure()

    def sql(self, query):
        psql = shutil.which("psql", path=os.environ["ONCEWARD_TEST_PG_BIN"]) or "psql"
        settings = f"SET search_path = {self.name}; SET client_min_messages = warning"
        command = [psql, "-XAtq", "-d", self.server, "-c", f"{settings}; {query}"]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        return [tuple(line.split("|")) for line in output.splitlines()]

    def script(self, statements):
        self.sql(statements)

    def numbers(self, count):
        return f"generate_series(1, {count}) n"

    def format(self):
        return self.number("SELECT version FROM onceward_format")

    def remove(self):
        self.sql(f"DROP SCHEMA {self.name} CASCADE")

    def sessions(self):
        return f"FROM pg_stat_activity WHERE application_name = '{self.name}'"
