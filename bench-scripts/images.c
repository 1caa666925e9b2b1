// An unchanged MPI program that rewrites some of its memory in each step, and times its own stops.
//
//   images MIB PERCENT STEPS
//
// Rank 0 prints the time at which each step begins, and the milliseconds that the call before it took.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    if (argc < 4) return 2;
    size_t count = (size_t)atoi(argv[1]) << 17, changing = count / 100 * atoi(argv[2]);
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    volatile double *state = malloc(count * sizeof *state);
    for (size_t i = 0; i < count; i++) state[i] = rank + i;
    for (int step = 0; step < atoi(argv[3]); step++) {
        // Both ranks come to the next call together, so that neither waits for the other's work.
        for (double end = (long)(now() * 2) / 2.0 + 0.5; now() < end;) usleep(200);
        double start = now();
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) printf("step %.4f %.1f\n", now(), (now() - start) * 1e3);
        for (size_t i = 0; i < changing; i++) state[i] += step + 1;
    }
    return MPI_Finalize();
}
