// Preloaded into a job, this makes MPI misbehave in the way that FAULT names.
//
//   flip    process 1 changes one bit of a long message: in turn at its start, middle and end
//   swap    process 1 sends a long message after the one that follows it
//   spare   process 2 changes a bit of every message
//
// The first two happen once in each of the job's first three launches.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TIMES = 3, LONG = 200000, UNTOUCHED = 12 };

static int is(const char *fault, int process) {
    const char *own = getenv("OMPI_COMM_WORLD_RANK");
    return !strcmp(getenv("FAULT"), fault) && atoi(own ? own : getenv("PMI_RANK")) == process;
}

// Which of the job's faults this is, or -1 if all have happened.
static int next_turn(void) {
    for (int turn = 0; turn < TIMES; turn++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/fault-%d", getenv("TEST_DIRECTORY"), turn);
        FILE *file = fopen(path, "wx");
        if (file) return fclose(file), turn;
    }
    return -1;
}

static char *copy_of(const void *bytes, int count) { return memcpy(malloc(count), bytes, count); }

int MPI_Isend(const void *bytes, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request *request) {
    static struct { char *bytes; int count, to, tag; } held;
    static int long_ones;
    __typeof__(MPI_Isend) *send = dlsym(RTLD_NEXT, "MPI_Isend");
    int is_due = (is("flip", 1) || is("swap", 1)) && count > LONG && ++long_ones == UNTOUCHED;
    int turn = is_due ? next_turn() : is("spare", 2) ? 0 : -1;

    if (turn >= 0 && is("swap", 1)) {
        held.bytes = copy_of(bytes, count), held.count = count, held.to = to, held.tag = tag;
        return send(bytes, 0, type, MPI_PROC_NULL, tag, comm, request);
    } else if (turn >= 0) {
        char *changed = copy_of(bytes, count);
        changed[turn * (count - 1) / (TIMES - 1)] ^= 4;
        bytes = changed;
    }
    int code = send(bytes, count, type, to, tag, comm, request);
    if (held.bytes && held.to == to) {
        MPI_Request late;
        send(held.bytes, held.count, type, to, held.tag, comm, &late);
        held.bytes = NULL;
    }
    return code;
}
