"""Which objects count as buffers, and that no argument can corrupt memory."""

import array
import ctypes
import inspect
import mmap

import numpy
import pytest
from support import LONG

import verbline
from verbline import Access, blocking


class OnlyDLPack:
    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__()


def read_only(values):
    values.flags.writeable = False
    return values


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="./dev test-wheel runs the tests with PyTorch")


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(16),
        lambda: array.array("i", [0] * 4),
        lambda: mmap.mmap(-1, 16),
        lambda: (ctypes.c_double * 2)(),
        lambda: numpy.zeros((2, 1, 2), "float32"),
        lambda: numpy.zeros(2, "datetime64[s]"),
        lambda: numpy.zeros((), "complex128"),
        lambda: numpy.zeros(2, [("Offset", "int32"), ("O", "float32")]),
        lambda: OnlyDLPack(numpy.zeros((3, 2), "int64")[1:2]),
        lambda: OldDLPack(numpy.zeros(4, "float32")),
        lambda: verbline.Context().allocate(16),
    ],
)
def test_contiguous_object_is_filled_and_sent_in_place(threads, make):
    buffer, copy = make(), bytearray(17)
    threads.client.tag_send(1, b"0123456789abcdef")
    threads.server.tag_recv(1, buffer)
    threads.server.tag_send(2, buffer)
    assert threads.client.tag_recv(2, copy).length == 16
    assert copy == b"0123456789abcdef\0"


@pytest.mark.parametrize(
    ("value", "error", "cause"),
    [
        (numpy.zeros(8)[::2], BufferError, "not C-contiguous"),
        (numpy.zeros(8)[::-1], BufferError, "not C-contiguous"),
        (numpy.zeros((2, 3)).T, BufferError, "not C-contiguous"),
        (numpy.zeros(8, "datetime64[s]")[::2], BufferError, "not C-contiguous"),
        (OnlyDLPack(numpy.zeros((2, 3)).T), BufferError, "not C-contiguous"),
        (numpy.array([object()]), BufferError, "Python objects"),
        (numpy.zeros(1, [("a", "int8"), ("b", "O")]), BufferError, "Python objects"),
        (numpy.zeros(1, [("a", "M8[s]"), ("b", "O")]), BufferError, "Python objects"),
        (numpy.array(["text"], numpy.dtypes.StringDType()), BufferError, "Python objects"),
        ((ctypes.py_object * 1)(), BufferError, "Python objects"),
        ("text", TypeError, "of the type str"),
        (None, TypeError, "of the type NoneType"),
        ([[b""]], TypeError, "of the type list"),
    ],
)
def test_unfit_memory_is_refused(threads, value, error, cause):
    for use in (
        lambda: threads.client.tag_send(1, value),
        lambda: threads.client.tag_recv(1, value),
        lambda: threads.far.grant(value, Access.READ),
    ):
        with pytest.raises(error, match=cause):
            use()


@pytest.mark.parametrize(
    "value",
    [
        b"12345678",
        read_only(numpy.zeros(1)),
        OnlyDLPack(read_only(numpy.zeros(1))),
        verbline.Context().register(b"12345678"),
        read_only(verbline.Context().allocate(8).array()),
    ],
)
def test_read_only_memory_is_only_read(threads, value):
    threads.client.tag_send(1, value)
    with pytest.raises(BufferError, match="read-only"):
        threads.server.tag_recv(1, value)
    assert threads.server.tag_recv(1, bytearray(8)).length == 8
    for access in (Access.WRITE, Access.ATOMIC):
        with pytest.raises(BufferError, match="read-only"):
            threads.far.grant(value, access)
    assert threads.far.grant(value, Access.READ).descriptor.size == 8


def test_buffer_cannot_be_resized_or_closed_while_it_is_in_use(threads):
    resizable, mapping, values = bytearray(8), mmap.mmap(-1, 8), numpy.zeros(8)
    handle = blocking.submit(threads.far.tag_recv, 1, [resizable, values])
    grant = threads.far.grant(mapping, Access.WRITE)
    for change in (resizable.clear, mapping.close, lambda: values.resize(LONG)):
        with pytest.raises((BufferError, ValueError)):
            change()
    handle.cancel()
    grant.close()
    resizable.clear()
    mapping.close()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "float8_e4m3fn"])
def test_tensor_moves_without_a_copy(threads, torch, dtype):
    source = torch.rand(64, 1024).round().to(getattr(torch, dtype))
    target = torch.zeros(2, 64, 1024, dtype=source.dtype)
    grant = threads.far.grant(target[1], Access.WRITE)
    memory = threads.client.import_grant(grant.descriptor)
    row = source[0].nbytes
    threads.client.write_batch(memory, torch.arange(64).flip(0) * row, source, row)
    assert torch.equal(target[1].float(), source.float().flip(0))
    assert not target[0].float().any()


def test_tensor_cannot_be_resized_under_a_grant(threads, torch):
    tensor = torch.zeros(8)
    with threads.far.grant(tensor, Access.WRITE):
        for change in (lambda: tensor.untyped_storage().resize_(0), lambda: tensor.resize_(LONG)):
            with pytest.raises(RuntimeError, match="not resizable"):
                change()


def test_unfit_tensor_is_refused(threads, torch):
    for tensor, cause in (
        (torch.zeros(2, 3).T, "not C-contiguous"),
        (torch.zeros(1).expand(4), "not C-contiguous"),
        (torch.zeros(2, device="meta"), "not in host memory"),
        (torch.zeros(2, requires_grad=True), "detach"),
        (torch.zeros(2, dtype=torch.complex64).conj(), "conj"),
    ):
        with pytest.raises(BufferError, match=cause):
            threads.client.tag_send(1, tensor)
    shrunk = torch.zeros(1024)
    shrunk.untyped_storage().resize_(8)
    with pytest.raises(BufferError, match="storage"):
        threads.client.tag_recv(1, shrunk)


def test_tensor_can_live_in_allocated_memory(threads, torch):
    with threads.context.allocate(16) as region:
        tensor = torch.frombuffer(region.view(), dtype=torch.float32)
    threads.client.tag_send(1, torch.ones(4))
    threads.far.tag_recv(1, tensor)
    assert tensor.sum() == 4


ODD = [None, -1, 2**64, 2**200, 1.5, float("nan"), "text", b"\xff" * 33, [], [None], object()]


def test_odd_value_in_any_argument_raises_or_works(threads):
    grant = threads.far.grant(bytearray(64), Access(7))
    memory = threads.client.import_grant(grant.descriptor)
    call = blocking.submit(threads.client.call, 1)
    message = threads.far.am_recv(1)
    listener = threads.far.listen("127.0.0.1:0")
    good = {
        **dict.fromkeys(["tag", "id", "offset", "size", "addend", "expected", "desired"], 8),
        **{"data": bytes(8), "buffer": bytearray(8), "key": bytes(32), "offsets": [0]},
        **{"memory": memory, "descriptor": grant.descriptor, "peer": threads.server},
        **{"access": Access.READ, "target": threads.far.address, "address": "127.0.0.1:0"},
    }
    tried = 0
    for owner in (threads.client, threads.near, grant, message, listener, threads.context):
        for name, method in inspect.getmembers(owner, inspect.ismethod):
            if name.startswith("_") or name in ("close", "abort"):
                continue
            parameters = inspect.signature(method).parameters
            required = {n: good[n] for n, p in parameters.items() if p.default is p.empty}
            for parameter in parameters:
                for value in ODD:
                    tried += 1
                    arguments = {**required, parameter: value}
                    try:
                        if "timeout" in parameters:
                            blocking.submit(method, **arguments).cancel()
                        else:
                            method(**arguments)
                    except (TypeError, BufferError, verbline.Error):
                        pass
    call.cancel()
    assert tried > 1000
    threads.client.tag_send(99, b"x")
    assert threads.far.tag_recv(99, bytearray(1)).length == 1
