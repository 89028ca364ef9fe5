"""Descriptors, exceptions, settings and the log."""

import copy
import logging
import pickle
import re
import socket
from pathlib import Path

import pytest
from support import run_program, wait_until

import verbline
from verbline import Access, Descriptor, _errors, blocking


@pytest.fixture
def descriptor(threads):
    with threads.far.grant(bytearray(24), Access.READ | Access.WRITE) as grant:
        yield grant.descriptor


def test_descriptor_survives_pickle_text_and_a_file(descriptor, tmp_path):
    descriptor.save(tmp_path / "pool.vl")
    token = str(descriptor)
    copies = {
        pickle.loads(pickle.dumps(descriptor)),
        copy.deepcopy(descriptor),
        Descriptor.load(tmp_path / "pool.vl"),
        Descriptor(f"{descriptor}"),
        Descriptor(f"\ufeffHere it is: “{token[:70]}\r\n{token[70:]}”\r\n"),
        Descriptor(token.encode("utf-16")),
    }
    assert copies == {descriptor}
    assert (descriptor.kind, descriptor.size, descriptor.access) == ("grant", 24, Access(3))


def test_secret_is_not_in_repr_or_in_errors(descriptor, threads):
    assert repr(descriptor) == "<verbline.Descriptor of a grant of 24 bytes, READ|WRITE>"
    with pytest.raises(TypeError, match=r"Descriptor\(token\)") as caught:
        threads.near.connect(str(descriptor))
    assert str(descriptor)[-30:] not in str(caught.value) + descriptor.describe()


def test_damaged_descriptor_names_the_cause(descriptor, tmp_path):
    with pytest.raises(ValueError, match="cut short"):
        Descriptor(str(descriptor)[:-20])
    with pytest.raises(FileNotFoundError, match=r"absent\.vl"):
        Descriptor.load(tmp_path / "absent.vl")


def test_objects_of_a_worker_refuse_to_be_pickled(threads):
    for value in (threads.client, threads.far, threads.context.allocate(1)):
        with pytest.raises(TypeError, match="pickle"):
            pickle.dumps(value)


def test_exceptions_pickle(threads):
    threads.server.abort()
    with pytest.raises(verbline.PeerLostError) as caught:
        threads.client.am_recv(1)
    twin = pickle.loads(pickle.dumps(caught.value))
    assert (type(twin), str(twin)) == (verbline.PeerLostError, str(caught.value))
    assert (twin.code, twin.peer) == ("peer_lost", threads.client.id)


def test_every_error_code_of_the_library_has_its_exception():
    header = (Path(__file__).parents[2] / "include/verbline/error.hpp").read_text()
    codes = re.findall(r"^  (\w+)(?: = 1)?, +///<", header, re.MULTILINE)
    assert codes == [name for name, _ in _errors._CODES]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: verbline.Context(transports=["shm", "carrier"]), "carrier"),
        (lambda: verbline.Context(encryption="on"), "'on'"),
        (lambda: blocking.Worker(unmatched_budget=1), "unmatched_budget"),
        (lambda: blocking.Worker(port=70000), "port must be from 0 to 65535"),
        (lambda: blocking.Worker().listen("127.0.0.1:0", key=""), "key is empty"),
    ],
)
def test_wrong_setting_is_named(make, cause):
    with pytest.raises(verbline.InvalidArgumentError, match=cause):
        make()


def test_log_goes_to_logging_as_text(caplog):
    caplog.set_level(logging.INFO, "verbline")
    with blocking.Worker() as worker, worker.listen("127.0.0.1:0") as listener:
        host, port = listener.address.split(":")
        with socket.create_connection((host, int(port))) as stranger:
            stranger.sendall(b"GET /%s\x1b[2J HTTP/1.0\r\n\r\n")
            wait_until(lambda: any(record.name == "verbline" for record in caplog.records))
    assert {record.levelname for record in caplog.records} == {"INFO"}
    assert all(record.getMessage().isprintable() for record in caplog.records)


def test_import_loads_no_optional_library():
    output = run_program(
        """
        import sys, verbline
        verbline.blocking.Worker()
        with open("/proc/self/maps") as maps:
            print([line for line in maps if "libucp" in line or "libibverbs" in line])
        print([name for name in ("numpy", "torch", "distributed") if name in sys.modules])
        """
    )
    assert output == "[]\n[]\n"
