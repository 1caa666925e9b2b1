/* A marked program with a request pending at its marks. The argument says at which. */
#include <ftcore.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A persistent send and its receive are both under way at the marks of steps 8 to 12. */
static void exchange(int rank) {
    int step = 0, out = 0, in = 0, sum = 0;
    MPI_Request both[2];
    MPI_Send_init(&out, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, both);
    MPI_Recv_init(&in, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, both + 1);
    ftcore_protect("step", &step, sizeof step);
    ftcore_protect("sum", &sum, sizeof sum);
    for (; step < 30; step++) {
        ftcore_mark();
        if (step == 7) out = 42, MPI_Startall(2, both);
        if (step == 12) {
            MPI_Wait(both, MPI_STATUS_IGNORE), MPI_Wait(both + 1, MPI_STATUS_IGNORE);
            sum += in;
        }
    }
    if (rank == 0) printf("= %d\n", sum);
}

int main(int argc, char **argv) {
    int rank, step = 0, nothing;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(argv[1], "some")) return exchange(rank), MPI_Finalize();
    ftcore_protect("step", &step, sizeof step);
    if (!strcmp(argv[1], "later")) ftcore_mark();
    MPI_Irecv(&nothing, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
    for (;;) ftcore_mark(), usleep(10000), MPI_Barrier(MPI_COMM_WORLD);
}
