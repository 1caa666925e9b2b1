// OpenSHMEM programs that know nothing of failures. The argument names one.
#include <complex.h>
#include <pthread.h>
#include <shmem.h>

#include "shmem_deaths.h"

enum { ROUNDS = 12, WORDS = 4096, MOST_PES = 8 };

static int me, pes, left, right;
static long sync_array[SHMEM_SYNC_SIZE], lock, guarded, flag, tickets;

static void copies(int round) {
    static const short constant[] = {3, 5};
    static char letters[7];
    static long double precise;
    static int spread[9];
    int own[3] = {me, round, -1}, got[6] = {0};
    shmem_put(letters, round % 2 ? "uneven" : "parity", 7, right);
    shmem_p(&precise, me + 0.5L, right);
    shmem_iput(spread, own, 4, 1, 3, right);
    shmem_fence();
    shmem_atomic_set(&flag, round + 1L, right);
    shmem_wait_until(&flag, SHMEM_CMP_GT, round);
    CHECK(letters[0] == "pu"[round % 2] && precise == left + 0.5L && spread[0] == left && spread[8] == -1);
    shmem_iget(got, spread, 2, 4, 3, right);
    shmem_get_nbi(&got[1], &spread[4], 1, right);
    shmem_quiet();
    CHECK(got[0] == me && got[1] == round && got[2] == round && got[4] == -1);
    CHECK(shmem_g(&constant[1], left) == 5 && shmem_g(SHMEM_CTX_DEFAULT, &precise, right) == me + 0.5L);
}

static void atomics(int round) {
    static unsigned bits;
    static double real;
    static int owner;
    shmem_atomic_or(&bits, 1u << me, 0);
    CHECK(shmem_atomic_swap(&real, round + 1.0, right) == round);
    CHECK(shmem_atomic_compare_swap(&owner, round, round + 1, left) == round);
    CHECK(shmem_atomic_compare_swap(&owner, round, -1, left) == round + 1);
    CHECK(shmem_atomic_fetch_inc(&tickets, 0) / pes == round);
    while (round % 2 && shmem_test_lock(&lock)) {}
    if (round % 2 == 0) shmem_set_lock(&lock);
    may_die(me, "locked", round);
    shmem_p(&guarded, shmem_g(&guarded, 0) + 1, 0);
    shmem_clear_lock(&lock);
    shmem_barrier_all();
    CHECK(me != 0 || (guarded == (round + 1) * pes && shmem_atomic_fetch_and(&bits, 0u, 0) + 1 == 1u << pes));
}

static void collectives(int round) {
    static int32_t source[MOST_PES], dest[MOST_PES * MOST_PES], most, ints[1];
    static long double sum, long_doubles[1];
    static double complex product, complexes[1];
    for (int pe = 0; pe < pes; pe++) source[pe] = 100 * round + 10 * me + pe;
    shmem_alltoall32(dest, source, 1, 0, 0, pes, sync_array);
    CHECK(dest[left] == 100 * round + 10 * left + me);
    shmem_collect32(dest, source, me, 0, 0, pes, sync_array);
    CHECK(dest[0] == 100 * round + 10 && dest[2] == 100 * round + 21);
    if (me % 2 == 0) {
        shmem_broadcast32(dest, source, 1, 1, 0, 1, (pes + 1) / 2, sync_array);
        shmem_int_max_to_all(&most, source, 1, 0, 1, (pes + 1) / 2, ints, sync_array);
        CHECK(dest[0] == 100 * round + (me == 2 ? 10 : 20) && most == 100 * round + (pes - 1) / 2 * 20);
    }
    sum = 1 + 0x1p-60L, product = I;
    shmem_longdouble_sum_to_all(&sum, &sum, 1, 0, 0, pes, long_doubles, sync_array);
    shmem_complexd_prod_to_all(&product, &product, 1, 0, 0, pes, complexes, sync_array);
    CHECK(sum == pes * (1 + 0x1p-60L) && (pes != 3 || product == -I));
}

static void tour(void) {
    uint64_t *table = shmem_calloc(WORDS, sizeof *table), random = me + 1;
    CHECK(!shmem_malloc(SIZE_MAX / 2) && (uintptr_t)shmem_align(1 << 16, 1) % (1 << 16) == 0);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < 5 * WORDS; i++) {
            random = random * 6364136223846793005u + 1442695040888963407u;
            shmem_atomic_xor(&table[(random >> 20) % WORDS], random, (random >> 40) % pes);
        }
        may_die(me, "round", round);
        copies(round);
        atomics(round);
        collectives(round);
        table = shmem_realloc(table, (WORDS + round * 100) * sizeof *table);
        uint64_t check = 0;
        for (int i = 0; i < WORDS; i++) check = check * 31 + table[i];
        if (me == 1) printf("= round %d: %llx\n", round, (unsigned long long)check);
        shmem_sync_all();
    }
}

// Each thread waits for what the same thread of another PE sends only once the other has been woken.
static void *relay(void *index) {
    static long flags[2];
    long own = (long)index;
    for (long round = 1; round <= ROUNDS; round++) {
        if (own == 1) shmem_atomic_set(&flags[0], round, right);
        shmem_wait_until(&flags[own], SHMEM_CMP_GE, round);
        if (own == 0) shmem_atomic_set(&flags[1], round, left);
        shmem_atomic_inc(&tickets, 0);
        may_die(me, "round", round);
    }
    return NULL;
}

static void threads(void) {
    pthread_t other;
    pthread_create(&other, NULL, relay, (void *)1);
    relay(0);
    pthread_join(other, NULL);
    shmem_barrier_all();
    if (me == 0) printf("= %ld tickets\n", tickets);
}

int main(int argc, char **argv) {
    const char *name = argv[argc - 1];
    int level, on_stack = 0;
    puts("starting");
    shmem_init_thread(strcmp(name, "threads") ? SHMEM_THREAD_SINGLE : SHMEM_THREAD_MULTIPLE, &level);
    me = shmem_my_pe(), pes = shmem_n_pes(), left = (me + pes - 1) % pes, right = (me + 1) % pes;
    if (!strcmp(name, "tour")) tour();
    if (strstr(name, "threads")) threads();
    if (!strcmp(name, "stack")) shmem_p(&on_stack, 1, right);
    if (!strcmp(name, "library")) shmem_putmem(&stdout, &flag, sizeof flag, right);
    if (!strcmp(name, "pe")) shmem_p(&flag, 1, pes);
    if (!strcmp(name, "set")) shmem_barrier(0, 1, pes, sync_array);
    if (!strcmp(name, "free")) shmem_free(&flag);
    if (!strcmp(name, "deadlock")) shmem_wait_until(&flag, SHMEM_CMP_NE, 0);
    if (!strncmp(name, "exit", 4) && me == 1) shmem_global_exit(atoi(name + 4));
    // There is no shmem_finalize, which a program may leave to its exit.
    return 0;
}
