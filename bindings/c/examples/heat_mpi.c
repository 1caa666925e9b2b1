// Heat on a ring, in an MPI program that keeps its own calls. After a death it is relaunched.
//
//   mpicc heat_mpi.c $(pkg-config --cflags --libs ftcore) -o heat_mpi
//   ftrma run -n 3 --interval 10 --kill 1@25 -- ./heat_mpi
#include <ftcore.h>
#include <mpi.h>
#include <string.h>

enum { CELLS = 1000, STEPS = 40 };

int main(void) {
    int rank, size;
    ftcore_init_mpi();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int left = (rank + size - 1) % size, right = (rank + 1) % size;

    double u[CELLS + 2] = {0}, next[CELLS];
    for (int i = 1; i <= CELLS; i++) u[i] = (rank * CELLS + i) % 17;
    int step = 0;
    ftcore_protect("u", u, sizeof u);
    ftcore_protect("step", &step, sizeof step);

    for (; step < STEPS; step++) {
        ftcore_mark();
        MPI_Sendrecv(&u[1], 1, MPI_DOUBLE, left, 0, &u[CELLS + 1], 1, MPI_DOUBLE, right, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv(&u[CELLS], 1, MPI_DOUBLE, right, 1, &u[0], 1, MPI_DOUBLE, left, 1,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 1; i <= CELLS; i++) next[i - 1] = 0.5 * u[i] + 0.25 * (u[i - 1] + u[i + 1]);
        memcpy(&u[1], next, sizeof next);
    }
    ftcore_digest(rank, &u[1], sizeof next);
    return ftcore_finalize();
}
