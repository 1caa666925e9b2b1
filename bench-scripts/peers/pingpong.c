/* Prints the median and the mean of the microseconds that a message of BYTES takes one way, of TRIPS round trips.
 *
 *   pingpong BYTES TRIPS */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    int rank, bytes = atoi(argv[1]), trips = atoi(argv[2]);
    char *message = calloc(bytes, 1);
    double *times = calloc(trips, sizeof *times), all = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int trip = 0; trip < trips; trip++) {
        double start = MPI_Wtime();
        if (rank == 0) MPI_Send(message, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        MPI_Recv(message, bytes, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(message, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        all += times[trip] = (MPI_Wtime() - start) * 1e6 / 2;
    }
    qsort(times, trips, sizeof *times, ascending);
    if (rank == 0) printf("[%g, %g]\n", times[trips / 2], all / trips);
    MPI_Finalize();
}
