// Stores into its window between a failure and the restore, which must undo that.
#include <ftcore.h>

enum { STEPS = 6, MOST_RANKS = 8 };

int main(void) {
    int standing, lost[MOST_RANKS], count;
    long *steps;
    ftcore_win win;
    ftcore_init();
    ftcore_win_allocate(sizeof *steps, sizeof *steps, &steps, &win);
    long expected = 0;
    ftcore_protect("expected", &expected, sizeof expected);
    while ((standing = ftcore_checkpoint_all()) == FTCORE_SUCCESS || standing == FTCORE_FAILURE) {
        if (standing == FTCORE_FAILURE) {
            *steps = -1;
            ftcore_query_fault(lost, MOST_RANKS, &count);
            ftcore_restart_ranks(lost, count);
            *steps = -2;
            ftcore_restore_all();
        }
        ftcore_verify(++*steps == ++expected, "a store outlived the restore");
        if (expected == STEPS) ftcore_stop();
    }
    return ftcore_finalize();
}
