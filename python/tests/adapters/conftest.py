import socket
import uuid

import pytest

pytest.register_assert_rewrite("adapters.scenarios")

from .bank import Bank  # noqa: E402
from .places import Embedded, Served  # noqa: E402

# CrewAI cannot be installed beside the OpenAI Agents SDK. `python/test` names this file
# in a second environment.
collect_ignore = ["test_crewai.py"]

PLACES = {"catalog": Embedded, "client": Served}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    """Fails a test in which a framework tried to reach any other machine."""
    hosts = []
    resolve = socket.getaddrinfo

    def resolve_loopback(host, *args, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            hosts.append(host)
            raise OSError(f"tests do not reach {host}")
        return resolve(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
    yield
    assert hosts == []


@pytest.fixture(scope="package")
def bank():
    with Bank() as bank:
        yield bank


def _running(place):
    place.start()
    yield place
    place.stop()


@pytest.fixture(scope="package")
def catalog(tmp_path_factory, bank):
    yield from _running(Embedded(tmp_path_factory.mktemp("catalog"), bank.url))


@pytest.fixture(scope="package")
def client(tmp_path_factory, bank):
    yield from _running(Served(tmp_path_factory.mktemp("server"), bank.url))


@pytest.fixture(params=PLACES)
def place(request):
    """A place that tests share."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=PLACES)
def own_place(request, tmp_path, bank):
    """A place that a test may kill."""
    yield from _running(PLACES[request.param](tmp_path, bank.url))


@pytest.fixture
def order():
    return uuid.uuid4().hex[:12]
