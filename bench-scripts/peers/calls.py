"""The calls of calls.c from mpi4py, with the same arguments and output."""

import json
import sys
from collections.abc import Callable

import numpy as np
from mpi4py import MPI  # type: ignore[import-not-found]

BATCHES, BYTES_A_BATCH, MOST_CALLS = 5, 48 << 20, 20000

world = MPI.COMM_WORLD
rank, peer = world.rank, 1 - world.rank
group, size = sys.argv[1], int(sys.argv[2])
both_sent, both_got = np.full(size // 4, 0.5), np.full(size // 4, 0.5)
sent, got = both_sent[: size // 8], both_got[: size // 8]


def ping_pong() -> None:
    if rank == 0:
        world.Send(sent, peer)
    world.Recv(got, peer)
    if rank == 1:
        world.Send(sent, peer)


def exchange() -> None:
    MPI.Request.Waitall([world.Irecv(got, peer), world.Isend(sent, peer)])


def flushed(access: Callable[..., None], *arguments: object) -> Callable[[], None]:
    def call() -> None:
        access(*arguments, peer)
        window.Flush(peer)

    return call


def measure(name: str, call: Callable[[], None], length: int = size) -> None:
    calls, times = min(MOST_CALLS, BYTES_A_BATCH // size + 1), []
    for _ in range(BATCHES):
        world.Barrier()
        start = MPI.Wtime()
        for _ in range(calls):
            call()
        world.Barrier()
        times.append((MPI.Wtime() - start) / calls * 1e6)
    if rank == 0:
        print(json.dumps([name, length, min(times)]))


if group == "messages":
    if size == 8:
        measure("Barrier", world.Barrier, 0)
    measure("Ping-pong", ping_pong)
    measure("Exchange", exchange)
    measure("Allreduce", lambda: world.Allreduce(sent, got))
    measure("Alltoall", lambda: world.Alltoall(both_sent, both_got))
else:
    window = MPI.Win.Allocate(size, comm=world)
    window.Lock_all()
    measure("Put and flush", flushed(window.Put, sent))
    measure("Get and flush", flushed(window.Get, got))
    if size == 8:
        measure("Fetch-and-add and flush", flushed(window.Fetch_and_op, sent.view("i8"), got.view("i8")))
    window.Unlock_all()
    window.Free()
