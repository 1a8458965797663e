# SPDX-License-Identifier: BSD-3-Clause
"""Threads that pass objects round a ring with mpi4py, and count their rounds in a window."""

from array import array
from concurrent.futures import ThreadPoolExecutor

from mpi4py import MPI

THREADS, ROUNDS = 4, 6
world = MPI.COMM_WORLD


def payload(rank, thread, step):
    return {"from": (rank, thread), "data": bytes([rank, thread, step]) * 7**step}


def circulate(thread, comm, window):
    right, left = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    tickets = []
    for step in range(ROUNDS):
        received = comm.sendrecv(payload(comm.rank, thread, step), right, source=left)
        assert received == payload(left, thread, step)
        ticket = array("q", [0])
        window.Fetch_and_op([array("q", [1]), MPI.INT64_T], [ticket, MPI.INT64_T], 0)
        window.Flush(0)
        tickets.append(ticket[0])
    return tickets


def main():
    assert MPI.Query_thread() == MPI.THREAD_MULTIPLE
    window = MPI.Win.Create(array("q", [0]), comm=world)
    window.Lock_all()
    with ThreadPoolExecutor(THREADS) as pool:
        comms = [world.Dup() for _ in range(THREADS)]
        tickets = sum(pool.map(circulate, range(THREADS), comms, [window] * THREADS), [])
    window.Unlock_all()
    assert sorted(world.allreduce(tickets)) == list(range(world.size * THREADS * ROUNDS))
    window.Free()
    print("rank passed")


main()
