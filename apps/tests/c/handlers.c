/* A timer's handler reads clocks while the program allocates and communicates. Rank 1 dies once. */
#include <setjmp.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/times.h>
#include <time.h>

#include "expect.h"
#include "first_time.h"

static sigjmp_buf place;

static void tick(int signal) {
    struct timespec now;
    struct tms used;
    (void)signal;
    clock_gettime(CLOCK_MONOTONIC, &now);
    times(&used);
}

static void leave(int signal) { siglongjmp(place, signal); }

int main(int argc, char **argv) {
    static void *volatile blocks[16];
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    /* The readings that follow such a jump are the program's again. */
    signal(SIGUSR2, leave);
    if (!sigsetjmp(place, 1)) raise(SIGUSR2);
    signal(SIGALRM, tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, NULL);
    for (int round = 0; round < 40; round++) {
        for (int i = 0; i < 4000; i++) {
            free(blocks[i % 16]);
            blocks[i % 16] = malloc(1500 + i);
        }
        double now = MPI_Wtime();
        MPI_Allreduce(MPI_IN_PLACE, &now, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        if (rank == 1 && round == 30 && first_time("death")) raise(SIGKILL);
    }
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
    MPI_Finalize();
}
