"""The `onceward` command."""

from __future__ import annotations

import importlib
import logging
import os
import signal
import sys
import traceback
from typing import NoReturn

from . import _bridge, _native
from ._catalog import Catalog


def main() -> NoReturn:
    args = sys.argv[1:]
    app = None
    name = _app_named_in(args)
    if name is not None:
        if "mcp" in args:
            # Stdout carries the protocol, which the app's `print` would break.
            sys.stdout = sys.stderr
        engine = _load(name)._engine
        app = (engine.url, engine.host.callback(engine.adopt, name="the catalog of --app"))
        # It does nothing if the app has set up logging.
        logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
        _bridge.start(forward_logs=False)
    # The command handles Ctrl-C itself, where it has something to drain.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run_command(["onceward", *args], app))


def _app_named_in(args: list[str]) -> str | None:
    for index, arg in enumerate(args):
        if arg == "--":
            break
        if arg.startswith("--app="):
            return arg.removeprefix("--app=")
        if arg == "--app" and index + 1 < len(args):
            return args[index + 1]
    return None


def _load(app: str) -> Catalog:
    module_name, _, name = app.partition(":")
    if not name or not all(part.isidentifier() for part in module_name.split(".")):
        _fail("--app is MODULE:NAME, as in `--app billing:catalog` for `catalog` in billing.py")
    if module_name.endswith(".py"):
        _fail(f"--app names a module, not a file: write --app {module_name[:-3]}:{name}")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and f"{module_name}.".startswith(f"{missing}."):
            _fail(f"there is no module `{module_name}`: run this in the folder that holds it")
        traceback.print_exception(_bridge.from_user_code(error))
        _fail(f"`{module_name}` cannot be imported")

    catalog = getattr(module, name, None)
    if not isinstance(catalog, Catalog):
        _fail(f"`{app}` is no catalog: write `{name} = onceward.Catalog(…)` in that module")
    if not catalog._engine.is_unused():
        _fail(
            f"importing `{module_name}` used its catalog: move that code under "
            '`if __name__ == "__main__":`'
        )
    return catalog


def _fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    main()
