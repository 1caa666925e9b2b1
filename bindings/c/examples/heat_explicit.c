// Heat on a ring, in a loop that takes its own checkpoints and answers failures itself.
//
//   cc heat_explicit.c $(pkg-config --cflags --libs ftcore) -o heat_explicit
//   ftrma run -n 3 --protocol checkpoint --kill 1@2 -- ./heat_explicit
#include <ftcore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CELLS = 1000, STEPS = 40, STEPS_PER_CHECKPOINT = 10 };

int main(void) {
    int rank, size;
    ftcore_init();
    ftcore_comm_rank(&rank);
    ftcore_comm_size(&size);
    int left = (rank + size - 1) % size, right = (rank + 1) % size;

    double *u, next[CELLS];
    ftcore_win win;
    ftcore_win_allocate((CELLS + 2) * sizeof *u, sizeof *u, &u, &win);
    for (int i = 1; i <= CELLS; i++) u[i] = (rank * CELLS + i) % 17;
    int step = 0, *lost = calloc(size, sizeof *lost), count;
    ftcore_protect("step", &step, sizeof step);

    for (;;) {
        int standing = ftcore_checkpoint_all();
        if (standing == FTCORE_FAILURE) {
            ftcore_query_fault(lost, size, &count);
            ftcore_restart_ranks(lost, count);
            ftcore_restore_all();
            for (int i = 0; i < count; i++)
                fprintf(stderr, "rank %d: lost %d, back at %d\n", rank, lost[i], step);
        } else if (standing != FTCORE_SUCCESS) {
            break;
        }
        do {
            ftcore_put(&u[1], 1, FTCORE_DOUBLE, left, CELLS + 1, 1, FTCORE_DOUBLE, win);
            ftcore_put(&u[CELLS], 1, FTCORE_DOUBLE, right, 0, 1, FTCORE_DOUBLE, win);
            ftcore_win_fence(0, win);
            for (int i = 1; i <= CELLS; i++) next[i - 1] = 0.5 * u[i] + 0.25 * (u[i - 1] + u[i + 1]);
            memcpy(&u[1], next, sizeof next);
        } while (++step % STEPS_PER_CHECKPOINT != 0);
        if (step == STEPS) {
            ftcore_digest(rank, next, sizeof next);
            ftcore_stop();
        }
    }
    free(lost);
    return ftcore_finalize();
}
