"""Prints what the program must report, computed serially and with a dense solve."""

import json

import numpy as np

grid, drift, diffusion, steps = (8, 10, 24), (0.1, -0.25, 0.6), 0.05, 20

at = np.indices(grid)
dye = np.exp(sum(2 * np.cos(2 * np.pi * i / n) for i, n in zip(at, grid)))
shifts = np.exp(-2j * np.pi * sum(c * np.fft.fftfreq(n)[i] for c, i, n in zip(drift, at, grid)))

rows = np.arange(dye.size).reshape(grid)
matrix = np.diag((1 + 0.01 * ((at[2] + 2 * at[1] + 3 * at[0]) % 7) + 6 * diffusion).ravel())
for axis in range(3):
    for offset in (1, -1):
        matrix[rows, np.roll(rows, offset, axis)] -= diffusion
inverse = np.linalg.inv(matrix)

for _ in range(steps):
    dye = np.fft.ifftn(np.fft.fftn(dye) * shifts).real
    dye = (inverse @ dye.ravel()).reshape(grid)

print(json.dumps({"mass": dye.sum(), "energy": (dye**2).sum(), "probe": (dye * np.sin(rows)).sum()}))
