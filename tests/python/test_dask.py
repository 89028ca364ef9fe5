"""Dask over `verbline://`: comms, security, clusters and the command line."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import time

import dask
import dask.array
import numpy
import pytest
from distributed import Client, LocalCluster
from distributed.comm import CommClosedError, connect, listen
from distributed.comm.core import FatalCommClosedError
from distributed.protocol import to_serialize
from support import LONG, PATIENCE, needs_own_network, pattern, start_program, started, wait_until

import verbline
from verbline.dask import _backend

pytestmark = needs_own_network

KEY = "distributed.comm.verbline.key"


@pytest.fixture(params=["shm", "tcp"])
def transport(request, monkeypatch):
    monkeypatch.setenv("VERBLINE_TRANSPORTS", request.param)
    return request.param


async def comm_pair(**options):
    accepted = asyncio.Queue()
    async with listen("verbline://127.0.0.1", accepted.put, **options) as listener:
        return await connect(listener.contact_address, **options), await accepted.get()


def array_message(seed=0):
    return {"array": to_serialize(pattern(LONG, seed))}


async def test_messages_keep_their_order_and_writes_never_wait(transport):
    client, server = await comm_pair()
    assert client.extra_info == {"transport": transport, "encrypted": False}
    for index in range(20):
        await client.write({**array_message(index), "text": "x" * 60_000 * index})
        await server.write(index)
    closing = await started(client.close())
    for index in range(20):
        message = await server.read()
        assert (message["array"] == pattern(LONG, index)).all()
        assert message["array"].flags.writeable
    await closing
    with pytest.raises(CommClosedError):
        await server.read()


async def test_long_frame_is_copied_once_on_one_host():
    client, server = await comm_pair()
    await client.write({"array": to_serialize(numpy.ones(100 << 20, "uint8"))})
    assert (await server.read())["array"].all()
    counters = server._endpoint.counters()
    assert (counters["messages_received"], counters["kernel_bytes"]) == (1, 100 << 20)


async def test_both_sides_close_with_unread_messages_and_leave_nothing(transport):
    comms = await comm_pair()
    for comm in comms:
        for _ in range(3):
            await comm.write({"short": to_serialize(pattern(100_000)), **array_message()})
            for _ in range(40):
                await comm.write("x" * 60_000)
    await asyncio.gather(*(comm.close() for comm in comms))
    worker = _backend._Security("", {}).worker()
    while "verbline_peer_" in worker.metrics():
        await asyncio.sleep(0.01)
    assert [
        line[-2:]
        for line in worker.metrics().splitlines()
        if line.startswith("verbline_budget_used")
    ] == [" 0"]


@pytest.mark.parametrize("end", ["close", "abort"])
@pytest.mark.parametrize("side", [0, 1])
async def test_read_ends_with_either_side(transport, end, side):
    comms = await comm_pair()
    read = await started(comms[0].read())
    await comms[side].close() if end == "close" else comms[side].abort()
    with pytest.raises(CommClosedError):
        await read
    assert comms[0].closed()


async def test_message_that_was_written_before_abort_arrives(transport):
    client, server = await comm_pair()
    await client.write("last words")
    client.abort()
    assert await server.read() == "last words"


async def test_medium_message_leaves_before_the_peer_reads(transport):
    client, server = await comm_pair()
    values = pattern(500_000)
    await client.write({"array": to_serialize(values)})
    await client.close()
    values[:] = 0
    assert ((await server.read())["array"] == pattern(500_000)).all()


async def test_peer_that_answers_after_the_connect_timeout_is_waited_for():
    with start_program(
        """
        import asyncio, sys, time
        from distributed.comm import listen

        async def main():
            accepted = asyncio.Queue()
            listener = await listen("verbline://127.0.0.1", accepted.put)
            print(listener.contact_address, flush=True)
            time.sleep(4)
            comm = await accepted.get()
            await comm.write(await comm.read())
            await comm.close()
        asyncio.run(main())
        """
    ) as program:
        comm = await connect(program.stdout.readline().strip(), timeout=3)
        await comm.write("echo")
        assert await comm.read() == "echo"
        assert comm.extra_info["transport"] == "shm"


@pytest.mark.parametrize("words", [[2**64 - 1], [1, 2**63], [1, 2**60]])
async def test_nonsense_from_a_peer_closes_the_comm(words):
    client, server = await comm_pair()
    await client._endpoint.stream_send(numpy.array(words, "<u8"))
    with pytest.raises(CommClosedError):
        await server.read()
    assert server.closed()


async def test_wrong_key_is_fatal_and_names_the_setting():
    with dask.config.set({KEY: 1234}):
        listener = await listen("verbline://127.0.0.1", lambda comm: comm.close())
        await (await connect(listener.contact_address)).close()
    for key in ("4321", None):
        with dask.config.set({KEY: key}), pytest.raises(FatalCommClosedError, match=KEY):
            await connect(listener.contact_address)
    listener.stop()


async def test_required_encryption_needs_a_key_and_then_holds_on_loopback(monkeypatch):
    monkeypatch.setenv("VERBLINE_TRANSPORTS", "tcp")
    monkeypatch.setenv("VERBLINE_ENCRYPTION", "off")
    with pytest.raises(RuntimeError, match=KEY):
        listen("verbline://127.0.0.1", print, require_encryption=True)
    with pytest.raises(RuntimeError, match=KEY):
        await connect("verbline://127.0.0.1:1", require_encryption=True)
    with dask.config.set({KEY: "secret"}):
        for comm in await comm_pair(require_encryption=True):
            assert comm.extra_info["encrypted"]


async def test_other_listener_is_not_taken_for_dask():
    async with verbline.Worker() as worker, worker.listen("127.0.0.1:0") as listener:
        accepting = await started(listener.accept())
        with pytest.raises(FatalCommClosedError, match="not a listener of Dask"):
            await connect(f"verbline://{listener.address}")
        await accepting


def transposed_sum(step=numpy.asarray):
    """A job in which every worker needs the other workers' chunks, and its answer."""
    values = numpy.arange(1600.0**2).reshape(1600, 1600)
    chunked = dask.array.arange(1600.0**2, chunks=200 * 1600).reshape(1600, 1600).rechunk(200)
    chunked = chunked.map_blocks(step)
    weights = numpy.arange(1600) % 3
    return (chunked - 2 * chunked.T) @ weights, (values - 2 * values.T) @ weights


def connections(dask_worker):
    """The transports on which a worker has fetched data, and whether they are encrypted."""
    comms = [comm for pool in dask_worker.rpc.available.values() for comm in pool]
    return {
        tuple(comm.extra_info.values())
        for comm in comms
        if comm.peer_address != dask_worker.scheduler.address
    }


@pytest.mark.parametrize("processes", [True, False])
def test_local_cluster(processes, capfd):
    options = {"n_workers": 2, "processes": processes, "dashboard_address": None}
    with LocalCluster(protocol="verbline://", **options) as cluster, Client(cluster) as client:
        job, answer = transposed_sum()
        assert (job.compute() == answer).all()
        assert set().union(*client.run(connections).values()) == {("shm", False)}
        # Later on, Dask logs a traceback if it closes a worker in the middle of a heartbeat.
        assert "Traceback" not in capfd.readouterr().err
        if processes:
            client.restart()
        assert client.submit(len, client.scatter(pattern(LONG))).result() == LONG


class Hosts(contextlib.ExitStack):
    """Runs `dask` in network namespaces that are joined to this one by a bridge."""

    def __enter__(self):
        self.ip(
            "link add hosts type bridge", "address add 192.0.2.17/28 dev hosts", "link set hosts up"
        )
        self.callback(self.ip, "link delete hosts")
        self.count = 0
        return self

    @staticmethod
    def ip(*commands, prefix=()):
        subprocess.run(
            [*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True
        )

    def start(self, *command):
        process = self.enter_context(subprocess.Popen(command, start_new_session=True))
        self.callback(os.killpg, process.pid, signal.SIGKILL)
        return process

    def add(self):
        """Returns the prefix that runs a command on a new host, which has no default route."""
        self.count += 1
        holder = self.start("unshare", "--net", "sleep", "600")
        own = os.readlink("/proc/self/ns/net")  # noqa: PTH115
        wait_until(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != own)  # noqa: PTH115
        name = f"host{holder.pid}"
        self.ip(
            f"link add {name} type veth peer name eth0 netns {holder.pid}",
            f"link set {name} master hosts up",
        )
        prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        address = f"address add 192.0.2.{17 + self.count}/28 dev eth0"
        self.ip("link set lo up", address, "link set eth0 up", prefix=prefix)
        return prefix


def test_job_across_hosts_survives_a_killed_worker(monkeypatch, tmp_path):
    def slowly(chunk):
        time.sleep(0.03)
        return chunk

    def transfers(dask_worker):
        return dask_worker.transfer_outgoing_count_total

    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__VERBLINE__KEY", "secret")
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(__file__))  # noqa: PTH120
    address = "verbline://192.0.2.17:8786"
    command = [sys.executable, "-m", "dask"]
    with Hosts() as hosts, dask.config.set({KEY: "secret"}):
        hosts.start(*command, "scheduler", "--protocol", "verbline", "--no-dashboard")
        for nanny in ("--nanny", "--nanny", "--no-nanny"):
            hosts.start(*hosts.add(), *command, "worker", address, "--nthreads=1", nanny)
        with Client(address, timeout=4 * PATIENCE) as client:
            client.wait_for_workers(3, timeout=4 * PATIENCE)
            job, answer = transposed_sum()
            assert (job.compute() == answer).all()
            assert set().union(*client.run(connections).values()) == {("tcp", True)}

            victim = next(w for w in client.nthreads() if "192.0.2.20" in w)
            pid = client.run(os.getpid, workers=[victim])[victim]
            before = client.run(transfers, workers=[victim])[victim]
            job, answer = transposed_sum(slowly)
            result = client.compute(job)
            wait_until(lambda: client.run(transfers, workers=[victim])[victim] > before)
            os.kill(pid, signal.SIGKILL)
            assert not result.done()
            assert (result.result(timeout=4 * PATIENCE) == answer).all()
            assert victim not in client.nthreads()
