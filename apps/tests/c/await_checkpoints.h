/* Makes calls until the file in EVENTS shows two more checkpoints, or that there can be none. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A replay would count otherwise, so only one rank does, which is never killed. */
static inline void await_checkpoints(int counter) {
    int rank, first = -1, is_over = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (; !is_over; usleep(10000)) {
        FILE *events = rank != counter ? NULL : fopen(getenv("EVENTS"), "r");
        int count = 0;
        for (char line[4096]; events && fgets(line, sizeof line, events);) {
            count += !!strstr(line, "\"memory\"");
            is_over |= !!strstr(line, "cannot take an image");
        }
        if (events) fclose(events);
        if (first < 0) first = count;
        is_over |= count >= first + 2;
        MPI_Bcast(&is_over, 1, MPI_INT, counter, MPI_COMM_WORLD);
    }
}
