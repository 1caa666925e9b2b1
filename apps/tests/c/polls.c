/* Polls in vain before each line that it prints, and hardly communicates. Its argument is the
 * microseconds that a line takes. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (int line = 0; line < 200; line++) {
        int found;
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        printf("line %d found %d\n", line, found);
        fflush(stdout);
        usleep(atoi(argv[1]));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
