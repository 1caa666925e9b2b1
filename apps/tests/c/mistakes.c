// Rank 1 makes the mistake that the argument names, and ignores the return code.
#include <ftcore.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static const char *mistake = "";
static ftcore_win win;

static int is(const char *name) { return !strcmp(mistake, name); }

static void *synchronise(void *unused) {
    ftcore_win_sync(win);
    return unused;
}

static void in_a_step(void) {
    double value = 1;
    if (is("null")) ftcore_put(NULL, 1, FTCORE_DOUBLE, 0, 0, 1, FTCORE_DOUBLE, win);
    if (is("rank")) ftcore_get(&value, 1, FTCORE_DOUBLE, 2, 0, 1, FTCORE_DOUBLE, win);
    if (is("truncated")) ftcore_put(&value, 2, FTCORE_FLOAT, 0, 0, 1, FTCORE_FLOAT, win);
    if (is("bounds")) ftcore_put(&value, 1, FTCORE_DOUBLE, 0, 1, 1, FTCORE_DOUBLE, win);
    if (is("op")) ftcore_accumulate(&value, 1, FTCORE_DOUBLE, 0, 0, 1, FTCORE_DOUBLE, FTCORE_BXOR, win);
    if (is("in place")) ftcore_reduce(FTCORE_IN_PLACE, &value, 1, FTCORE_DOUBLE, FTCORE_SUM, 0);
    if (is("lock")) ftcore_win_lock(FTCORE_LOCK_SHARED, 0, 0, win);
    if (is("wait")) ftcore_win_wait(win);
    if (is("alone")) ftcore_allreduce(&value, &value, 1, FTCORE_DOUBLE, FTCORE_SUM);
    if (is("abort")) ftcore_abort("no good");
    if (is("crash")) {
        ftcore_win_flush(-1, win);
        raise(SIGKILL);
    }
    if (is("free")) ftcore_win_free(&(ftcore_win){FTCORE_WIN_NULL});
    pthread_t thread;
    if (is("thread") && !pthread_create(&thread, NULL, synchronise, NULL)) pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        int code = ftcore_barrier();
        printf("%d %s\n", code, ftcore_error_message());
        return 0;
    }
    int rank, count = 1;
    double *cells = NULL;
    ftcore_init();
    ftcore_comm_rank(&rank);
    if (rank == 1) mistake = argv[1];
    if (is("before")) ftcore_bcast(&count, 1, FTCORE_INT, 0);
    ftcore_win_allocate(sizeof *cells, sizeof *cells, &cells, &win);
    cells[0] = count;
    int64_t step;
    while (ftcore_loop(5, &step)) {
        if (step == 2) in_a_step();
        if (step == 2 && is("return")) return 0;
    }
    if (is("after")) ftcore_barrier();
    int code = ftcore_finalize();
    if (is("finalized")) ftcore_barrier();
    return code;
}
