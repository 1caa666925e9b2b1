// Rank 1 makes the mistake that the argument names, in step 2, and ignores the return code.
#include <ftcore.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    if (argc < 2) {
        int code = ftcore_barrier();
        printf("%d %s\n", code, ftcore_error_message());
        return 0;
    }
    int rank, number = 1;
    double *cells, value = 1;
    ftcore_win win;
    ftcore_init();
    ftcore_comm_rank(&rank);
    ftcore_win_allocate(sizeof *cells, sizeof *cells, &cells, &win);
    int64_t step;
    while (ftcore_loop(5, &step)) {
        const char *mistake = rank == 1 && step == 2 ? argv[1] : "";
        if (!strcmp(mistake, "null")) ftcore_put(NULL, 1, FTCORE_DOUBLE, 0, 0, 1, FTCORE_DOUBLE, win);
        if (!strcmp(mistake, "bounds")) ftcore_put(&value, 1, FTCORE_DOUBLE, 0, 1, 1, FTCORE_DOUBLE, win);
        if (!strcmp(mistake, "unit")) ftcore_accumulate(&number, 1, FTCORE_INT, 0, 0, 1, FTCORE_INT, FTCORE_SUM, win);
        if (!strcmp(mistake, "lock")) ftcore_win_lock(FTCORE_LOCK_SHARED, 0, 0, win);
        if (!strcmp(mistake, "abort")) ftcore_abort("no good");
        if (!strcmp(mistake, "return")) return 0;
    }
    return ftcore_finalize();
}
