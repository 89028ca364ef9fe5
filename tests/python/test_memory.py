"""Grants, leases, reads, writes, batches and atomics."""

import gc
import weakref

import numpy
import pytest
from support import LONG, pattern

import verbline
from verbline import Access

PAGE = 4096
READ_WRITE = Access.READ | Access.WRITE


def open_grant(pair, memory, access=READ_WRITE):
    grant = pair.far.grant(memory, access)
    return grant, pair.client.import_grant(grant.descriptor)


async def test_write_notice_read_and_revoke(pair):
    async with pair:
        target, data, copy = numpy.zeros(LONG + 8, "uint8"), pattern(LONG), bytearray(LONG)
        grant, memory = open_grant(pair, target)
        assert (memory.size, memory.access) == (LONG + 8, READ_WRITE)
        await pair.client.write(memory, 8, data, notify=5, notice_data=b"why")
        assert await grant.next_notice() == verbline.Notice(5, LONG, b"why", pair.server.id)
        assert grant.try_next_notice() is None
        await pair.client.read(memory, 8, copy)
        assert copy == data.tobytes() == target[8:].tobytes()
        with pytest.raises(PermissionError):
            await pair.client.write(memory, 9, data)
        await grant.revoke()
        with pytest.raises(verbline.AccessError):
            await pair.client.read(memory, 0, copy)
        with pytest.raises(verbline.AccessError) as caught:
            await grant.next_notice()
        assert caught.value.code == "revoked"


def test_array_in_allocated_memory_is_granted_as_allocated(threads):
    pool = threads.context.allocate(4 * PAGE).array("float32", (4, -1))
    _grant, memory = open_grant(threads, pool[2])
    threads.client.write(memory, 4, numpy.float32([1.5]))
    assert (memory.size, pool[2, 1], pool.sum()) == (PAGE, 1.5, 1.5)
    assert (
        memory.path
        == {"shm": "mapped", "tcp": "framed", "verbs": "device"}[threads.client.transport]
    )


@pytest.mark.parametrize(
    "indices", [list, tuple, numpy.int64, numpy.int32, numpy.uint16, numpy.uint64]
)
def test_batch_moves_pages_between_lists_of_buffers(threads, indices):
    layers = [threads.context.allocate(2 * PAGE), numpy.zeros(2 * PAGE, "uint8")]
    grant, memory = open_grant(threads, layers)
    pages = pattern((3, PAGE))
    remote = indices([3 * PAGE, 0])
    threads.client.write_batch(
        memory, remote, list(pages), PAGE, local_offsets=indices([0, 2 * PAGE]), notify=1
    )
    assert grant.next_notice().length == 2 * PAGE
    assert (layers[1][PAGE:] == pages[0]).all() and (layers[0].array()[:PAGE] == pages[2]).all()
    packed = bytearray(5)
    threads.client.read_batch(memory, remote, packed, indices([2, 3]))
    assert packed == pages[0, :2].tobytes() + pages[2, :3].tobytes()


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"offsets": numpy.array([0, -8])}, ValueError, "offsets has a negative item"),
        ({"offsets": [0, -8]}, ValueError, "offsets must be from 0"),
        ({"offsets": numpy.array([0.0, 8.0])}, TypeError, "offsets must hold integers"),
        ({"offsets": numpy.array([0, 8], ">i8")}, TypeError, "byte order"),
        ({"offsets": [0, 60]}, verbline.AccessError, "."),
        ({"offsets": [0, 2**64 - 1]}, verbline.AccessError, "."),
        ({"size": [8]}, ValueError, "size has 1 items, but offsets has 2"),
        ({"size": 9}, ValueError, "piece 0 has 9 bytes at the local offset 0"),
        ({"size": 2**64 - 1}, ValueError, "piece 0"),
        ({"local_offsets": [0]}, ValueError, "local_offsets has 1 items"),
        ({"local_offsets": [0, 2**64 - 4]}, ValueError, "piece 1"),
        ({"local_offsets": [0, 4]}, ValueError, "not within one local buffer"),
    ],
)
def test_wrong_batch_changes_nothing(threads, arguments, error, cause):
    target = bytearray(64)
    _grant, memory = open_grant(threads, target)
    given = {"offsets": [0, 8], "data": [b"a" * 8, b"b" * 8], "size": 8, **arguments}
    with pytest.raises(error, match=cause):
        threads.client.write_batch(memory, **given)
    assert target == bytes(64)


def test_empty_batch_succeeds(threads):
    grant, memory = open_grant(threads, bytearray(8))
    threads.client.write_batch(memory, numpy.array([]), b"", 8, notify=3)
    assert grant.next_notice()[:2] == (3, 0)


def test_atomics(threads):
    words = threads.context.allocate(16).array("uint64")
    _grant, memory = open_grant(threads, words, Access.ATOMIC)
    assert threads.client.fetch_add(memory, 8, 5) == 0
    assert threads.client.fetch_add(memory, 8, -1 % 2**64) == 5
    assert threads.client.compare_swap(memory, 8, 3, 9) == 4
    assert threads.client.compare_swap(memory, 8, 4, 9) == 4
    assert words.tolist() == [0, 9]


async def test_lease_gives_its_ranges_until_its_duration_ends(pair):
    async with pair:
        target = bytearray(8)
        lease = pair.far.grant(target, READ_WRITE).lease(pair.server, [6, 0], 2, Access.WRITE)
        memory = pair.client.leased_memory(lease.key)
        await pair.client.write(memory, 0, b"abcd", notify=1)
        assert (await lease.next_notice()).length == 4
        assert target == b"cd\0\0\0\0ab"
        with pytest.raises(verbline.AccessError):
            await pair.client.read(memory, 0, bytearray(1))
        lease.revoke()
        with pytest.raises(verbline.AccessError):
            await pair.client.write(memory, 0, b"x")

        grant = pair.far.grant(target, READ_WRITE)
        short = grant.lease(pair.server, [0], [8], Access.READ, duration=0.01)
        with pytest.raises(TimeoutError):
            await short.next_notice()
        with pytest.raises(ValueError, match="32"):
            pair.client.leased_memory(b"short")


def test_grant_keeps_its_buffer_until_it_is_closed(threads):
    array = pattern(PAGE)
    alive = weakref.ref(array)
    grant, memory = open_grant(threads, array)
    del array
    gc.collect()
    copy = bytearray(PAGE)
    threads.client.read(memory, 0, copy)
    assert copy == pattern(PAGE).tobytes()
    grant.close()
    assert alive() is None
    with pytest.raises(verbline.AccessError):
        threads.client.read(memory, 0, copy)


@pytest.mark.parametrize("is_allocated", [True, False])
def test_closing_a_region_revokes_its_grants_but_not_its_views(threads, is_allocated):
    context = threads.context
    with context.allocate(PAGE) if is_allocated else context.register(bytearray(PAGE)) as region:
        _grant, memory = open_grant(threads, region)
        threads.client.write(memory, 0, b"x")
        # This array keeps the exporter, but not the buffer.
        array = numpy.ndarray(PAGE, "uint8", region.view())
    with pytest.raises(verbline.AccessError):
        threads.client.write(memory, 0, b"y")
    with pytest.raises(verbline.ClosedError, match="region is closed"):
        threads.client.tag_send(1, region)
    assert array[0] == ord("x")


def test_objects_of_another_worker_or_connection_are_refused(threads):
    grant, memory = open_grant(threads, bytearray(8))
    with pytest.raises(ValueError, match="belongs to another worker"):
        threads.server.write(memory, 0, b"x")
    with pytest.raises(ValueError, match="belongs to another worker"):
        grant.lease(threads.client, [0], 8, Access.READ)
    with pytest.raises(ValueError):
        threads.near.connect(threads.far.address).write(memory, 0, b"x")
    memory.close()
    with pytest.raises(verbline.ClosedError):
        threads.client.write(memory, 0, b"x")
