"""Threads use, close and drop the objects of two workers at random. Nothing may crash or hang."""

import collections
import concurrent.futures
import random
import time

from support import PATIENCE

import verbline
from verbline import Access, blocking


class Chaos:
    def __init__(self, context):
        self.context = context
        self.workers = [blocking.Worker(context) for _ in range(2)]
        self.objects = collections.defaultdict(lambda: collections.deque(maxlen=6))
        self.outcomes = collections.Counter()

    def keep(self, value):
        self.objects[type(value).__name__].append(value)

    def step(self, chance):
        def some(kind):
            return chance.choice(list(self.objects[kind]))

        def buffer():
            size = chance.choice([8, 70_000, 400_000])
            return self.context.allocate(size) if chance.random() < 0.1 else bytearray(size)

        def access(name):
            peer = some("Endpoint")
            memory = peer.import_grant(some("Grant").descriptor)
            return blocking.submit(getattr(peer, name), memory, 0, buffer(), notify=1)

        def replace_worker():
            if chance.random() < 0.01:
                worker.abort()
                self.workers[index] = blocking.Worker(self.context)

        index = chance.randrange(2)
        worker, submit = self.workers[index], blocking.submit
        actions = [
            lambda: submit(worker.connect, chance.choice(self.workers).address),
            lambda: submit(worker.connect, some("Listener").address),
            lambda: submit(chance.choice([worker, some("Listener")]).accept),
            lambda: submit(some("Listener").next_request),
            lambda: submit(some("ConnectionRequest").accept),
            lambda: submit(some("Endpoint").tag_send, 1, buffer()),
            lambda: submit(worker.tag_recv, 1, buffer(), timeout=0.01),
            lambda: submit(some("Endpoint").call, 1, b"head", buffer()),
            lambda: submit(worker.am_recv),
            lambda: submit(some("ActiveMessage").fetch_bytes),
            lambda: submit(some("ActiveMessage").respond, b"", buffer()),
            lambda: submit(some("Endpoint").stream_send, buffer()),
            lambda: submit(some("Endpoint").stream_recv_some, buffer()),
            lambda: submit(some(chance.choice(["Grant", "Lease"])).next_notice),
            lambda: access("read"),
            lambda: access("write"),
            lambda: worker.grant(buffer(), Access(3)),
            lambda: worker.listen("127.0.0.1:0") if chance.random() < 0.1 else None,
            lambda: some("Grant").lease(some("Endpoint"), [0], 8, Access.READ),
            lambda: some(chance.choice(["Grant", "Lease", "ActiveMessage", "Handle"])).close(),
            lambda: some("Handle").result(0),
            replace_worker,
        ]
        try:
            result = chance.choice(actions)()
            if isinstance(result, blocking.Handle):
                self.keep(result)
                if result.wait(chance.choice([0, 0.002])) and chance.random() < 0.8:
                    result = result.result()
            self.keep(result)
            self.outcomes[type(result).__name__] += 1
        except (verbline.Error, IndexError) as error:
            self.outcomes[type(error).__name__] += 1

    def run(self, seed):
        chance, deadline = random.Random(seed), time.monotonic() + 4 * PATIENCE
        expected = {"Endpoint", "ActiveMessage", "TagInfo", "Lease", "bytes", "ClosedError"}
        steps = 0
        while steps < 2000 or not expected <= set(self.outcomes):
            assert time.monotonic() < deadline, self.outcomes
            self.step(chance)
            steps += 1


def test_random_use_from_threads(context):
    chaos = Chaos(context)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for job in [pool.submit(chaos.run, seed) for seed in range(4)]:
            job.result()
    for worker in chaos.workers:
        worker.abort()
    assert all(handle.wait(PATIENCE) for handle in chaos.objects["Handle"])
