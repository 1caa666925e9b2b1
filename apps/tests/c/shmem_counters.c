// Counters that all PEs contend for, in the heap and in variables. The argument is a number of rounds.
#include <shmem.h>

#include "shmem_deaths.h"

static long in_variable, lock;

int main(int argc, char **argv) {
    shmem_init();
    int own = shmem_my_pe(), pes = shmem_n_pes(), right = (own + 1) % pes;
    long rounds = argc > 1 ? atol(argv[1]) : 0, drawn = 0;
    enum { TICKETS, LOCKED, FLAG, DATA, SUMS, TOTALS = SUMS + 2, TABLE = TOTALS + 2, ENTRIES = 64 };
    long *words = shmem_calloc(TABLE + ENTRIES, sizeof *words);
    for (long round = 0; round < rounds; round++) {
        may_die(own, "round", round);
        // The heap grows while others have it mapped.
        if (round == rounds / 2) shmem_free(shmem_malloc(5 << 20));
        for (int pe = 0; pe < pes; pe++) drawn += shmem_long_atomic_fetch_inc(&words[TICKETS], pe);
        if (round % 8 != 0) continue;

        shmem_set_lock(&lock);
        shmem_long_p(&words[LOCKED], shmem_long_g(&words[LOCKED], 0) + 1, 0);
        shmem_clear_lock(&lock);
        shmem_long_atomic_inc(&in_variable, right);
        for (int entry = 0; entry < ENTRIES; entry++) shmem_long_atomic_add(&words[TABLE + entry], entry, right);

        shmem_long_p(&words[DATA], round, right);
        shmem_fence();
        shmem_long_p(&words[FLAG], round + 1, right);
        if (round % 16 == 0) shmem_long_wait_until(&words[FLAG], SHMEM_CMP_EQ, round + 1);
        while (!shmem_long_test(&words[FLAG], SHMEM_CMP_EQ, round + 1)) {}
        CHECK(words[DATA] == round);
        shmem_barrier_all();
    }
    shmem_barrier_all();
    long draws = rounds * pes, eighths = (rounds + 7) / 8;
    CHECK(in_variable == eighths && words[TICKETS] == draws);
    for (int entry = 0; entry < ENTRIES; entry++) CHECK(words[TABLE + entry] == entry * eighths);
    words[SUMS] = drawn, words[SUMS + 1] = words[LOCKED];
    static long work[SHMEM_REDUCE_MIN_WRKDATA_SIZE + 2], sync[SHMEM_REDUCE_SYNC_SIZE];
    shmem_long_sum_to_all(&words[TOTALS], &words[SUMS], 2, 0, 0, pes, work, sync);
    CHECK(words[TOTALS] == pes * draws * (draws - 1) / 2 && words[TOTALS + 1] == pes * eighths);
    if (own == 0) printf("= %ld and %ld\n", words[TOTALS], words[TOTALS + 1]);
    shmem_finalize();
}
