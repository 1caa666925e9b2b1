// Jacobi's method on a plate that is cut into strips, in a loop that takes its own checkpoints.
//
//   ftshcc -O2 jacobi.c -o jacobi
//   ftrma run -n 3 --kill 1@2 -- ./jacobi
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 32, COLUMNS = 64, SWEEPS = 400, SWEEPS_PER_CHECKPOINT = 50 };

// A checkpoint has the symmetric heap and variables such as these, but nothing of the stack.
static int sweep;
static double (*old)[COLUMNS], (*new)[COLUMNS];
static double heat, total, work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
static long sync[SHMEM_REDUCE_SYNC_SIZE];

static void relax(int me, int pes) {
    for (int i = 1; i <= ROWS; i++)
        for (int j = 1; j < COLUMNS - 1; j++)
            new[i][j] = 0.25 * (old[i - 1][j] + old[i + 1][j] + old[i][j - 1] + old[i][j + 1]);
    if (me > 0) shmem_double_put(new[ROWS + 1], new[1], COLUMNS, me - 1);
    if (me < pes - 1) shmem_double_put(new[0], new[ROWS], COLUMNS, me + 1);
    shmem_barrier_all();
    double(*newest)[COLUMNS] = new;
    new = old;
    old = newest;
}

int main(void) {
    shmem_init();
    int me = shmem_my_pe(), pes = shmem_n_pes();
    old = shmem_calloc(ROWS + 2, sizeof *old);
    new = shmem_calloc(ROWS + 2, sizeof *new);
    for (int i = 1; i <= ROWS; i++) old[i][0] = new[i][0] = me * ROWS + i;

    while (sweep < SWEEPS) {
        if (shmem_checkpoint_all() != 0) {
            int *lost, *status;
            size_t count;
            shmem_query_fault(&lost, &status, &count);
            shmem_restart_pes(lost, count);
            shmem_restore_all();
            for (size_t i = 0; me == 0 && i < count; i++)
                fprintf(stderr, "PE %d was lost; back at sweep %d\n", lost[i], sweep);
            free(lost);
            free(status);
        }
        do relax(me, pes);
        while (++sweep % SWEEPS_PER_CHECKPOINT != 0);
    }

    for (int i = 1; i <= ROWS; i++)
        for (int j = 1; j < COLUMNS - 1; j++) heat += old[i][j];
    shmem_double_sum_to_all(&total, &heat, 1, 0, 0, pes, work, sync);
    if (me == 0) printf("heat after %d sweeps: %.17g\n", sweep, total);
    shmem_finalize();
    return 0;
}
