// Heat on a ring, with one-sided calls. When a rank dies, only that rank goes back.
//
//   cc heat_rma.c $(pkg-config --cflags --libs ftcore) -o heat_rma
//   ftrma run -n 3 --interval 10 --kill 1@25 -- ./heat_rma
#include <ftcore.h>
#include <string.h>

enum { CELLS = 1000, STEPS = 40 };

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

    int64_t step;
    while (ftcore_loop(STEPS, &step)) {
        ftcore_put(&u[1], 1, FTCORE_DOUBLE, left, CELLS + 1, 1, FTCORE_DOUBLE, win);
        ftcore_put(&u[CELLS], 1, FTCORE_DOUBLE, right, 0, 1, FTCORE_DOUBLE, win);
        ftcore_win_fence(0, win);
        for (int i = 1; i <= CELLS; i++) next[i - 1] = 0.5 * u[i] + 0.25 * (u[i - 1] + u[i + 1]);
        memcpy(&u[1], next, sizeof next);
        if (step == STEPS - 1) ftcore_digest(rank, next, sizeof next);
    }
    ftcore_win_free(&win);
    return ftcore_finalize();
}
