/* MPI's one-sided calls, in programs that know nothing of ftcore and check themselves.
 * The arguments are a name and a number of rounds. */
#include <complex.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "expect.h"
#include "first_time.h"

#define WORLD MPI_COMM_WORLD

static int rank, size, left, right;

/* A real SIGKILL, once a job for each round that DEATHS lists as RANK@ROUND. */
static void pass_round(long round) {
    char word[48];
    const char *deaths = getenv("DEATHS");
    snprintf(word, sizeof word, " %d@%ld ", rank, round);
    if (deaths && strstr(deaths, word) && first_time(word)) raise(SIGKILL);
}

/* Only a window that MPI allocates is accessed directly. */
static long *make_window(long words, int is_allocated, MPI_Win *win) {
    long *base = is_allocated ? NULL : calloc(words, sizeof(long));
    if (is_allocated) {
        MPI_Win_allocate(words * sizeof(long), sizeof(long), MPI_INFO_NULL, WORLD, &base, win);
        memset(base, 0, words * sizeof(long));
    } else {
        MPI_Win_create(base, words * sizeof(long), sizeof(long), MPI_INFO_NULL, WORLD, win);
    }
    MPI_Barrier(WORLD);
    return base;
}

static long draw(int target, MPI_Win win) {
    long one = 1, old;
    MPI_Fetch_and_op(&one, &old, MPI_LONG, target, 0, MPI_SUM, win);
    MPI_Win_flush(target, win);
    return old;
}

/* Tickets under a lasting lock, a sum under exclusive locks, and halos between fences. With `is_mixed`
 * every other ticket is from a window in the program's own memory. */
static void counters(long rounds, int is_mixed) {
    enum { HALO = 600 };
    MPI_Win tickets[2], locked, halo;
    make_window(1, 1, &tickets[0]), make_window(1, !is_mixed, &tickets[1]);
    long *sum = make_window(1, 1, &locked), *cells = make_window(2 * HALO, 1, &halo);
    long sums[2] = {0, 0}, value, theirs[HALO];
    MPI_Win_lock_all(0, tickets[0]), MPI_Win_lock_all(0, tickets[1]);
    for (long round = 0; round < rounds; round++) {
        pass_round(round);
        for (int target = 0; target < size; target++) sums[0] += draw(target, tickets[round % 2]);

        int home = (round + rank) % size;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, home, 0, locked);
        if (home == rank) {
            ++*sum;
        } else {
            MPI_Get(&value, 1, MPI_LONG, home, 0, 1, MPI_LONG, locked);
            MPI_Win_flush(home, locked);
            value++;
            MPI_Put(&value, 1, MPI_LONG, home, 0, 1, MPI_LONG, locked);
        }
        MPI_Win_unlock(home, locked);

        if (round % 16 != 0) continue;
        for (int at = 0; at < HALO; at++) cells[at] = round + rank + at;
        MPI_Win_fence(0, halo);
        MPI_Put(cells, HALO, MPI_LONG, right, HALO, HALO, MPI_LONG, halo);
        MPI_Get(theirs, HALO, MPI_LONG, right, 0, HALO, MPI_LONG, halo);
        MPI_Win_fence(0, halo);
        for (int at = 0; at < HALO; at++)
            EXPECT(cells[HALO + at] == round + left + at && theirs[at] == round + right + at);
    }
    MPI_Win_unlock_all(tickets[0]), MPI_Win_unlock_all(tickets[1]);
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, locked);
    sums[1] = *sum;
    MPI_Win_unlock(rank, locked);
    MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_LONG, MPI_SUM, WORLD);
    long draws = rounds / 2 * size;
    EXPECT(rounds % 2 == 0 && sums[0] == size * draws * (draws - 1) && sums[1] == size * rounds);
    if (rank == 0) printf("= %ld and %ld\n", sums[0], sums[1]);
    MPI_Win_free(&tickets[0]), MPI_Win_free(&tickets[1]), MPI_Win_free(&locked), MPI_Win_free(&halo);
}

enum { BY_FLUSH, BY_LOCAL_FLUSH, UNDER_LOCK, BY_LOAD_UNDER_LOCK, BY_SYNC, BY_PROBE, WAYS };

static long poll_own(int way, volatile long *flag, MPI_Win win) {
    long value = 0;
    int is_locked = way == UNDER_LOCK || way == BY_LOAD_UNDER_LOCK, found;
    if (is_locked) MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    if (way == BY_SYNC) MPI_Win_sync(win);
    if (way == BY_PROBE) MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, MPI_STATUS_IGNORE);
    if (way >= BY_LOAD_UNDER_LOCK) value = *flag;
    else MPI_Fetch_and_op(NULL, &value, MPI_LONG, rank, 0, MPI_NO_OP, win);
    if (way == BY_FLUSH) MPI_Win_flush(rank, win);
    if (way == BY_LOCAL_FLUSH) MPI_Win_flush_local(rank, win);
    if (is_locked) MPI_Win_unlock(rank, win);
    return value;
}

/* A token goes round. Each rank polls its own window for it, in every way and in both kinds of window. */
static void handoff(long rounds) {
    for (int kind = 0; kind < 2 * WAYS; kind++) {
        MPI_Win win;
        long *flag = make_window(1, kind % 2, &win);
        int way = kind / 2, is_locked = way == UNDER_LOCK || way == BY_LOAD_UNDER_LOCK;
        if (!is_locked) MPI_Win_lock_all(0, win);
        for (long round = 1; round <= rounds; round++) {
            pass_round(kind * rounds + round);
            while (rank != 0 && poll_own(way, flag, win) != round) {}
            if (is_locked) MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win);
            MPI_Accumulate(&round, 1, MPI_LONG, right, 0, 1, MPI_LONG, MPI_REPLACE, win);
            is_locked ? MPI_Win_unlock(right, win) : MPI_Win_flush(right, win);
            while (rank == 0 && poll_own(way, flag, win) != round) {}
        }
        if (!is_locked) MPI_Win_unlock_all(win);
        MPI_Win_free(&win);
    }
    if (rank == 0) puts("= handed on");
}

/* All others poll rank 0's flag under exclusive locks, and rank 0 needs that lock to set it. */
static void contended(long rounds) {
    MPI_Win win;
    long *flag = make_window(1, 0, &win), seen = 0;
    for (long round = 1; round <= rounds; round++) {
        while (seen != round) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
            if (rank == 0) seen = *flag = round;
            else MPI_Get(&seen, 1, MPI_LONG, 0, 0, 1, MPI_LONG, win);
            MPI_Win_unlock(0, win);
        }
        MPI_Barrier(WORLD);
        if (rank == 0) usleep(1000);
    }
    if (rank == 0) puts("= set");
    MPI_Win_free(&win);
}

/* Rank 0 draws tickets from rank 1 while that is stopped, which only direct access can do. */
static void stopped_target(long rounds) {
    MPI_Win win;
    int pid = getpid();
    make_window(1, 1, &win);
    MPI_Bcast(&pid, 1, MPI_INT, 1, WORLD);
    MPI_Win_lock_all(0, win);
    for (long round = 0; rank == 0 && round < 2 * rounds; round++) {
        if (round == rounds) kill(pid, SIGSTOP);
        EXPECT(draw(1, win) == round);
    }
    if (rank == 0) kill(pid, SIGCONT), puts("= drawn");
    MPI_Barrier(WORLD);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

/* Datatypes and operators of many shapes, with so many words in the longest. `at` is the window's start. */
static void shapes_in(MPI_Win win, char *base, MPI_Aint at, long words) {
    long *own = (long *)base, *values = malloc(words * sizeof(long)), *old = calloc(words, sizeof(long));
    MPI_Datatype every_other;
    MPI_Type_vector(words / 2, 1, 2, MPI_LONG, &every_other), MPI_Type_commit(&every_other);
    for (long word = 0; word < words; word++) own[word] = 0, values[word] = word + 1;
    MPI_Win_fence(0, win);
    MPI_Put(values, words, MPI_LONG, right, at, words, MPI_LONG, win);
    MPI_Win_fence(0, win);
    MPI_Get_accumulate(values, words / 2, MPI_LONG, old, 1, every_other, right, at, 1, every_other, MPI_SUM, win);
    MPI_Win_fence(0, win);
    for (long word = 0; word < words; word++) {
        EXPECT(old[word] == (word % 2 ? 0 : word + 1));
        EXPECT(own[word] == word + 1 + (word % 2 ? 0 : word / 2 + 1));
    }

    struct Mixed { double complex sum; struct { double value; int index; } best[2]; short bits; char swapped; }
        *mixed = memset(base, 0, sizeof *mixed), sent = {1 + 2 * I, {{3, 7}, {-1, 8}}, 5, 'x'};
    char expected = 0, was = 1;
    MPI_Win_fence(0, win);
#define AT(field) (at + (MPI_Aint)offsetof(struct Mixed, field))
    MPI_Accumulate(&sent.sum, 1, MPI_C_DOUBLE_COMPLEX, right, AT(sum), 1, MPI_C_DOUBLE_COMPLEX, MPI_SUM, win);
    MPI_Accumulate(sent.best, 2, MPI_DOUBLE_INT, right, AT(best), 2, MPI_DOUBLE_INT, MPI_MAXLOC, win);
    MPI_Accumulate(&sent.bits, 1, MPI_SHORT, right, AT(bits), 1, MPI_SHORT, MPI_BXOR, win);
    MPI_Compare_and_swap(&sent.swapped, &expected, &was, MPI_BYTE, right, AT(swapped), win);
    MPI_Win_fence(0, win);
    EXPECT(mixed->sum == sent.sum && mixed->best[0].index == 7 && mixed->best[1].index == 0);
    EXPECT(mixed->bits == 5 && mixed->swapped == 'x' && was == 0);

    MPI_Request request;
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win);
    MPI_Rget(old, 1, MPI_LONG, right, at + 8 * (words - 1), 1, MPI_LONG, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(old[0] == words);
    MPI_Win_unlock(right, win);
    MPI_Type_free(&every_other), free(values), free(old);
}

static void shapes(long words) {
    for (int flavor = 0; flavor < 3; flavor++) {
        MPI_Win win;
        MPI_Aint bytes = words * sizeof(long), own = 0, at = 0;
        char *base = malloc(bytes);
        pass_round(flavor);
        if (flavor == 0) MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &base, &win);
        if (flavor == 1) MPI_Win_create(base, bytes, 1, MPI_INFO_NULL, WORLD, &win);
        if (flavor == 2) {
            MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
            MPI_Win_attach(win, base, bytes), MPI_Get_address(base, &own);
            MPI_Sendrecv(&own, 1, MPI_AINT, left, 0, &at, 1, MPI_AINT, right, 0, WORLD, MPI_STATUS_IGNORE);
        }
        shapes_in(win, base, at, words);
        MPI_Win_free(&win);
    }
    if (rank == 0) puts("= shaped");
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    long rounds = atol(argv[2]);
    if (!strcmp(argv[1], "direct") || !strcmp(argv[1], "mixed")) counters(rounds, argv[1][0] == 'm');
    if (!strcmp(argv[1], "handoff")) handoff(rounds);
    if (!strcmp(argv[1], "contended")) contended(rounds);
    if (!strcmp(argv[1], "stopped")) stopped_target(rounds);
    if (!strcmp(argv[1], "shapes")) shapes(rounds);
    MPI_Finalize();
}
