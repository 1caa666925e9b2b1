// An MPI program that reads its rate, cools for some steps, prints the result and returns a status.
// It does what its words say:
//
//   cooling STEPS [WORD]...
#include <ftcore.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "first_time.h"

static char **words;

static int told(const char *word) {
    for (char **given = words; *given; given++)
        if (!strcmp(*given, word)) return 1;
    return 0;
}

static void await_file(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("TEST_DIRECTORY"), name);
    while (access(path, F_OK)) usleep(2000);
}

static void fail_if_told(void) {
    if (told("exit")) puts("too hot"), exit(5);
    if (told("_exit")) fputs("too hot\n", stderr), _exit(6);
    if (told("MPI_Abort")) puts("too hot"), MPI_Abort(MPI_COMM_WORLD, 42);
    if (told("assert") || (told("glitch") && first_time("glitch"))) abort();
}

int main(int argc, char **argv) {
    long steps = atol(argv[1]), step = 0, rate = 1, drop = 0;
    int rank, level;
    words = argv + 2;
    if (told("usage")) return fputs("usage: cooling STEPS\n", stderr), 64;
    if (told("framework")) MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    ftcore_init_mpi();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    FILE *source = rank ? NULL : told("stdin") ? stdin : told("file") ? fopen("rate", "r") : NULL;
    if (source && fscanf(source, "%ld", &rate) != 1) rate = -1;
    MPI_Bcast(&rate, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    ftcore_protect("step", &step, sizeof step);
    ftcore_protect("drop", &drop, sizeof drop);
    for (; step < steps; step++) {
        ftcore_mark();
        drop += rate;
        if (told("slow")) usleep(100000);
        if (rank == 0 && step == 3) fail_if_told();
        if (rank == 0 && step == 6 && getenv("HOLD")) fputs("held\n", stderr), await_file("go");
    }
    ftcore_finalize();
    if (told("framework")) MPI_Finalize();
    if (rank == 0 && told("crash")) abort();
    if (rank == 0 && told("killed") && first_time("killed")) raise(SIGKILL);
    if (rank == 0 && told("late")) sleep(1);
    for (int line = 0; rank == 0 && told("long") && line < 100000; line++) printf("line %d\n", line);
    if (rank == 0) printf("drop %ld", drop);
    return told("status") ? 7 : 0;
}
