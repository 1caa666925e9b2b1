/* A program with marks, whose set-up communicates and makes a communicator, a window and a file.
 * Its arguments are the rounds, and any word that makes it use MPI-IO. */
#include <ftcore.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "trap.h"

enum { CELLS = 8192 };

int main(int argc, char **argv) {
    int rank, size, rounds = 0, round = 0;
    unsigned *hits, one = 1;
    static unsigned cells[CELLS], halo[CELLS];
    char path[4096];
    MPI_Comm ring;
    MPI_Win win = MPI_WIN_NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, size - rank, &ring);
    if (rank == 0) rounds = atoi(argv[1]), puts("= set up");
    MPI_Bcast(&rounds, 1, MPI_INT, 0, MPI_COMM_WORLD);
    snprintf(path, sizeof path, "%s/trace", getenv("FILES"));
    FILE *trace = rank == 0 ? fopen(path, "w") : NULL;
    if (trace) fputs("rounds:", trace);
    MPI_Comm_rank(ring, &rank);
    int right = (rank + 1) % size, left = (rank + size - 1) % size, is_trapped = argc > 2;
    if (!is_trapped) {
        /* MPICH 4.0 misplaces the parts of a window unless their sizes are multiples of 16. */
        MPI_Win_allocate(4 * sizeof *hits, sizeof *hits, MPI_INFO_NULL, ring, &hits, &win);
        *hits = 0;
        MPI_Barrier(ring);
        MPI_Win_lock_all(0, win);
    }
    ftcore_protect("round", &round, sizeof round);
    ftcore_protect("cells", cells, sizeof cells);
    if (!ftcore_restarted())
        for (int i = 0; i < CELLS; i++) cells[i] = i + rank;
    for (; round < rounds; round++) {
        ftcore_mark();
        MPI_Sendrecv(cells, CELLS, MPI_UNSIGNED, right, 0, halo, CELLS, MPI_UNSIGNED, left, 0, ring, MPI_STATUS_IGNORE);
        for (int i = 0; i < CELLS; i++) cells[i] = cells[i] * 31 + halo[(i + 1) % CELLS] + round;
        if (!is_trapped) MPI_Accumulate(&one, 1, MPI_UNSIGNED, right, 0, 1, MPI_UNSIGNED, MPI_SUM, win), MPI_Win_flush(right, win);
        if (trace && round % 10 == 0) fprintf(trace, " %d", round), printf("= round %d: %u\n", round, cells[5]);
    }
    if (is_trapped) {
        spring_trap();
    } else {
        MPI_Win_unlock_all(win);
        MPI_Barrier(ring);
        ftcore_verify(*hits == (unsigned)rounds, "an accumulate was lost or doubled");
        MPI_Win_free(&win);
    }
    ftcore_digest(rank, cells, sizeof cells);
    if (trace) fclose(trace);
    return MPI_Finalize();
}
