"""Relaxes a ring of cells with mpi4py: buffers for the halo, and pickled objects for the rest."""

import numpy as np
from mpi4py import MPI  # type: ignore[import-not-found]

comm = MPI.COMM_WORLD
left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
settings = comm.bcast({"cells": 20000, "sweeps": 3000} if comm.rank == 0 else None)
u = np.cos(np.arange(settings["cells"] + 2) * (comm.rank + 1.0))
for sweep in range(settings["sweeps"]):
    comm.Sendrecv(u[1:2], left, recvbuf=u[-1:], source=right)
    comm.Sendrecv(u[-2:-1], right, recvbuf=u[:1], source=left)
    u[1:-1] = 0.5 * u[1:-1] + 0.25 * (u[:-2] + u[2:])
    if sweep % 300 == 0:
        sums = comm.gather(float(np.abs(u).sum()))
        if comm.rank == 0:
            print(f"sweep {sweep}: {sum(sums):.8e}")
