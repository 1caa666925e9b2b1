// Heat on a ring, in an MPI program that knows nothing of ftcore. docs/marks.md adds marks to it.
//
//   mpicc -O2 heat_plain.c
//   ftrma run -n 4 --kill 1@100ms -- ./a.out
#include <mpi.h>
#include <stdio.h>

enum { N = 100000, STEPS = 10000 };
static double u[N + 2], next[N + 2];

int main(int argc, char **argv) {
    int rank, size, step = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    for (int i = 1; i <= N; i++) u[i] = rank + 1;

    for (; step < STEPS; step++) {
        MPI_Sendrecv(&u[1], 1, MPI_DOUBLE, left, 0, &u[N + 1], 1, MPI_DOUBLE, right, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv(&u[N], 1, MPI_DOUBLE, right, 1, &u[0], 1, MPI_DOUBLE, left, 1,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 1; i <= N; i++) next[i] = 0.5 * u[i] + 0.25 * (u[i - 1] + u[i + 1]);
        for (int i = 1; i <= N; i++) u[i] = next[i];
        if (rank == 0 && step % 2000 == 0) printf("step %d: %.12f\n", step, u[1]);
    }
    return MPI_Finalize();
}
