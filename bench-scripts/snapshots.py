"""A wave on a ring of ranks, which all append to one HDF5 file that stays open."""

import sys

import h5py  # type: ignore[import-not-found, import-untyped, unused-ignore]
import numpy
from mpi4py import MPI  # type: ignore[import-not-found, unused-ignore]

CELLS = 300_000
world = MPI.COMM_WORLD
rank, ranks = world.rank, world.size
wave = numpy.cos(numpy.arange(CELLS) / 1000 + rank)
with h5py.File("wave.h5", "w", driver="mpio", comm=world) as file:
    for step in range(int(sys.argv[1])):
        edge = world.sendrecv(wave[-1], (rank + 1) % ranks, source=(rank - 1) % ranks)
        wave = (wave + numpy.concatenate(([edge], wave[:-1]))) / 2
        if step % 500 == 0:
            shot = file.create_dataset(f"step {step}", (ranks, CELLS), "f8", track_times=False)
            with shot.collective:
                shot[rank] = wave
            total = world.allreduce(float(numpy.square(wave).sum()))
            if rank == 0:
                print(f"step {step} {total:.12e}")
