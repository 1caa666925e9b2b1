/* A marked program that adds up squares. */
#include <ftcore.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static long state[2];

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    ftcore_protect("state", state, sizeof state);
    for (; state[0] < 30; state[0]++) {
        ftcore_mark();
        state[1] += state[0] * state[0];
        usleep(20000);
    }
    printf("= %ld\n", state[1]);
    return MPI_Finalize();
}
