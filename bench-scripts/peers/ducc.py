"""Times ducc0's three-dimensional complex transform in one process, in place.

    python3 ducc.py NX NY NZ THREADS

Prints the seconds that one transform takes, as the mean of a forward and a backward one in the
median round trip: on the faster of a plain array and one whose strides ducc0 has padded.
"""

import statistics
import sys
import time

import ducc0  # type: ignore[import-not-found]
import numpy as np
from numpy.typing import NDArray

nx, ny, nz, threads = map(int, sys.argv[1:])
field = np.random.default_rng(0).random((nz, ny, 2 * nx)).view(np.complex128)


def seconds(grid: NDArray[np.complex128]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        ducc0.fft.c2c(grid, out=grid, nthreads=threads)
        ducc0.fft.c2c(grid, out=grid, nthreads=threads, forward=False, inorm=2)
        times.append((time.perf_counter() - start) / 2)
    assert abs(grid[-1] - field[-1]).max() < 1e-9, "the round trips changed the field"
    return statistics.median(times)


print(min(seconds(field.copy()), seconds(ducc0.misc.make_noncritical(field))))
