/* Prints timings, and then results that differ from run to run. Rank 1 dies once, at the end. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "first_time.h"

int main(int argc, char **argv) {
    int rank, own = getpid();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        printf("= loop time of 0.%d on 2 ranks, %d steps/s, in %dms\n", own, own, own);
        printf("= part | avg time | %%total\n= pair | 0.%d | %d\n", own, own);
        printf("= time 0.5 seed %d\n", own);
        while (access("seen", F_OK) != 0) usleep(1000);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1 && first_time("death")) raise(SIGKILL);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("= result for %d\n", own);
    return MPI_Finalize();
}
