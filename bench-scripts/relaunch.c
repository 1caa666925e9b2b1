// An MPI program that rewrites all of its state in each step, and times its own relaunch.
//
//   relaunch MIB STAMP [STEP]     rank 1 kills itself once in STEP
//
// Rank 1 writes the time to the file STAMP just before each mark, which is where a kill strikes.
// When all ranks have their state back, it prints the milliseconds since the last such time.
#include <fcntl.h>
#include <ftcore.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { STEPS = 14 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    size_t count = (size_t)atoi(argv[1]) << 17;
    int stamp = open(argv[2], O_RDWR | O_CREAT, 0600), fatal = argc > 3 ? atoi(argv[3]) : -1;
    double killed = 0;
    if (pread(stamp, &killed, sizeof killed, 0) > 0) fatal = -1;

    int rank, step = 0;
    ftcore_init_mpi();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double *state = malloc(count * sizeof *state);
    for (size_t i = 0; i < count; i++) state[i] = rank + i;
    ftcore_protect("state", state, count * sizeof *state);
    ftcore_protect("step", &step, sizeof step);

    for (; step < STEPS; step++) {
        ftcore_mark();
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 1 && killed) printf("computing after %.0f ms\n", (now() - killed) * 1e3);
        killed = 0;
        for (size_t i = 0; i < count; i++) state[i] = 0.5 * state[i] + step;
        double time = now();
        if (rank == 1 && pwrite(stamp, &time, sizeof time, 0) < 0) return 1;
        if (rank == 1 && step == fatal) raise(SIGKILL);
    }
    ftcore_digest(rank, state, count * sizeof *state);
    return ftcore_finalize();
}
