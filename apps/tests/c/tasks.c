// A pool of tasks with its counter on rank 0, whose first task of each step lasts until rank 1 has
// drawn all the others.
#include <ftcore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { STEPS = 4, TASKS = 20 };

int main(void) {
    int rank;
    long *counters, one = 1, task;
    char done[4096];
    ftcore_win win;
    ftcore_init();
    ftcore_comm_rank(&rank);
    ftcore_win_allocate(STEPS * sizeof *counters, sizeof *counters, &counters, &win);

    int64_t step;
    while (ftcore_loop(STEPS, &step)) {
        long sum = 0;
        snprintf(done, sizeof done, "%s/done-%d", getenv("TEST_DIRECTORY"), (int)step);
        if (rank == 1) ftcore_barrier();
        ftcore_win_lock_all(0, win);
        for (int drawn = 0; !ftcore_fetch_and_op(&one, &task, FTCORE_LONG, 0, step, FTCORE_SUM, win) &&
                            !ftcore_win_flush(0, win) && task < TASKS;
             drawn++) {
            sum += task;
            if (rank == 0 && drawn == 0) {
                ftcore_barrier();
                while (access(done, F_OK)) usleep(1000);
            }
        }
        if (rank == 1) fclose(fopen(done, "w"));
        ftcore_win_unlock_all(win);
        ftcore_allreduce(&sum, &sum, 1, FTCORE_LONG, FTCORE_SUM);
        ftcore_verify(sum == TASKS * (TASKS - 1) / 2, "a task was lost or done twice");
    }
    return ftcore_finalize();
}
