import time
from collections.abc import Callable


def wait_until(condition: Callable[[], object]) -> None:
    """The limit only keeps a broken test from hanging."""
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.01)
