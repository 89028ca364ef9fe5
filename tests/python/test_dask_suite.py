"""Runs the checks of Dask's own tests that apply to any scheme.

DASK_COMM_TESTS names the file distributed/comm/tests/test_comms.py. `./dev` takes it from Debian's
package, unless the variable is set.
"""

import importlib.util
import os
import types

import pytest
from distributed.utils import get_ip
from support import needs_own_network

from verbline.dask import VerblineListener

pytestmark = needs_own_network


@pytest.fixture(params=["shm,tcp", "tcp"], autouse=True)
def transports(request, monkeypatch):
    monkeypatch.setenv("VERBLINE_TRANSPORTS", request.param)


@pytest.fixture(scope="module")
def suite():
    if "DASK_COMM_TESTS" not in os.environ:
        pytest.skip("DASK_COMM_TESTS does not name Dask's test_comms.py")
    spec = importlib.util.spec_from_file_location("test_comms", os.environ["DASK_COMM_TESTS"])
    module = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:
        # The file's tests of TLS load certificates, and older versions import names that are gone.
        for name in ("get_cert", "get_client_ssl_context", "get_server_ssl_context"):
            patch.setattr(f"distributed.utils_test.{name}", lambda *_: None)
        for name in ("comm.asyncio_tcp", "compatibility.to_thread"):
            patch.setattr(f"distributed.{name}", None, raising=False)
        spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    ("location", "listens_on", "is_reached_at", "port"),
    [
        ("127.0.0.1", "127.0.0.1", "127.0.0.1", None),
        ("127.0.0.1:3221", "127.0.0.1", "127.0.0.1", 3221),
        ("[::1]", "::1", "::1", None),
        ("0.0.0.0", "0.0.0.0", None, None),
        ("", "0.0.0.0", None, None),
        (":3223", "0.0.0.0", None, 3223),
    ],
)
async def test_client_and_server(suite, location, listens_on, is_reached_at, port):
    await suite.check_client_server(
        f"verbline://{location}",
        suite.tcp_eq(listens_on, port),
        suite.tcp_eq(is_reached_at or get_ip(), port),
    )


@pytest.mark.parametrize(
    "check",
    [
        "comm_closed_implicit",
        "comm_closed_explicit",
        "many_listeners",
        "deserialize",
        "deserialize_roundtrip",
        "deserialize_eoferror",
    ],
)
@pytest.mark.parametrize("address", ["verbline://", "verbline://127.0.0.1"])
async def test_check_of_an_address(suite, check, address):
    await getattr(suite, f"check_{check}")(address)


async def test_connect_timeout(suite):
    await suite.check_connect_timeout("verbline://127.0.0.1:44444")


@pytest.mark.parametrize("check", ["repr", "addresses"])
async def test_check_of_a_pair(suite, check):
    await getattr(suite, f"check_{check}")(*await suite.get_comm_pair("verbline://"))


@pytest.mark.parametrize("kind", ["list", "OpaqueList"])
def test_arrays_do_not_share_buffers(suite, kind):
    if not hasattr(suite, "test_do_not_share_buffers"):
        pytest.skip("this version of Dask's tests does not have that test")
    module = types.SimpleNamespace(TCPListener=VerblineListener)
    suite.test_do_not_share_buffers(module, getattr(suite, kind, list))
