// The corners of what MPI-3 allows. Every step starts from zeroed windows and checks its results.
#include <ftcore.h>
#include <string.h>

#define CHECK(condition) ftcore_verify(condition, #condition)

// LARGE numbers fill several packets.
enum { STEPS = 6, MOST_RANKS = 8, BYTES = 128, LARGE = 100000 };

static int rank, size, left, right;
static char *mixed, *bytes;
static long *single, *held;
static ftcore_win mixed_win, byte_win, single_win, held_win;

static int unit_of(int owner) { return (int[]){8, 3, 1}[owner % 3]; }

static void every_rank_has_its_own_unit(void) {
    double sent = rank + 0.5, arrived, back = 0;
    long one = 1;
    ftcore_win_fence(FTCORE_MODE_NOPRECEDE | FTCORE_MODE_NOSTORE, mixed_win);
    ftcore_put(&sent, 1, FTCORE_DOUBLE, right, 5, 1, FTCORE_DOUBLE, mixed_win);
    ftcore_accumulate(&one, 1, FTCORE_LONG, 0, 0, 1, FTCORE_LONG, FTCORE_SUM, single_win);
    ftcore_win_fence(0, single_win);
    ftcore_win_fence(FTCORE_MODE_NOPUT, mixed_win);
    ftcore_get(&back, 1, FTCORE_DOUBLE, right, 5, 1, FTCORE_DOUBLE, mixed_win);
    ftcore_win_fence(FTCORE_MODE_NOSUCCEED, mixed_win);
    memcpy(&arrived, mixed + 5 * unit_of(rank), sizeof arrived);
    CHECK(arrived == left + 0.5 && back == sent);
    CHECK(rank != 0 || *single == size);
}

static void atomics_of_any_size_at_any_byte(void) {
    static double terms[LARGE], sums[LARGE];
    for (int i = 0; i < LARGE; i++) terms[i] = i;
    short seven = 7, zero = 0, old[2];
    unsigned char bits = 0x0f, byte;
    int two = 2, four = 4, logical;
    ftcore_win_lock(FTCORE_LOCK_EXCLUSIVE, right, 0, byte_win);
    ftcore_compare_and_swap(&seven, &zero, &old[0], FTCORE_SHORT, right, 1, byte_win);
    ftcore_fetch_and_op(NULL, &old[1], FTCORE_SHORT, right, 1, FTCORE_NO_OP, byte_win);
    ftcore_accumulate(&bits, 1, FTCORE_BYTE, right, 3, 1, FTCORE_BYTE, FTCORE_BXOR, byte_win);
    ftcore_compare_and_swap(&bits, &bits, &byte, FTCORE_BYTE, right, 3, byte_win);
    ftcore_accumulate(&two, 1, FTCORE_INT, right, 5, 1, FTCORE_INT, FTCORE_REPLACE, byte_win);
    ftcore_accumulate(&four, 1, FTCORE_INT, right, 5, 1, FTCORE_INT, FTCORE_LAND, byte_win);
    ftcore_get_accumulate(NULL, -1, 0, &logical, 1, FTCORE_INT, right, 5, 1, FTCORE_INT,
                          FTCORE_NO_OP, byte_win);
    for (int pass = 0; pass < 3; pass++)
        ftcore_get_accumulate(terms, LARGE, FTCORE_DOUBLE, sums, LARGE, FTCORE_DOUBLE, right, 11,
                              LARGE, FTCORE_DOUBLE, FTCORE_SUM, byte_win);
    ftcore_win_unlock(right, byte_win);
    CHECK(old[0] == 0 && old[1] == 7 && byte == 0x0f && logical == 1);
    int wrong = 0;
    for (int i = 0; i < LARGE; i++) wrong += sums[i] != 2.0 * i;
    CHECK(wrong == 0);
}

static void the_written_side_may_be_larger(void) {
    int sent[] = {1, 2}, old[3] = {-1, -1, -1}, now[3] = {-1, -1, -1};
    ftcore_win_lock(FTCORE_LOCK_SHARED, rank, FTCORE_MODE_NOCHECK, mixed_win);
    ftcore_put(sent, 2, FTCORE_INT, rank, 13, 3, FTCORE_INT, mixed_win);
    ftcore_win_flush(rank, mixed_win);
    ftcore_get_accumulate(sent, 1, FTCORE_INT, old, 3, FTCORE_INT, rank, 13, 2, FTCORE_INT,
                          FTCORE_SUM, mixed_win);
    ftcore_win_flush(rank, mixed_win);
    ftcore_get(now, 3, FTCORE_INT, rank, 13, 2, FTCORE_INT, mixed_win);
    ftcore_win_unlock(rank, mixed_win);
    CHECK(old[0] == 1 && old[1] == 2 && old[2] == -1);
    CHECK(now[0] == 2 && now[1] == 2 && now[2] == -1);
}

static void nobody_and_nothing(void) {
    const int nobody = FTCORE_PROC_NULL;
    long value = 5;
    ftcore_win_lock(FTCORE_LOCK_EXCLUSIVE, nobody, 0, single_win);
    ftcore_get(&value, 1, FTCORE_LONG, nobody, -1, 1, FTCORE_LONG, single_win);
    ftcore_fetch_and_op(&value, &value, FTCORE_LONG, nobody, 0, FTCORE_SUM, single_win);
    ftcore_win_flush(nobody, single_win);
    ftcore_win_unlock(nobody, single_win);
    ftcore_win_post(NULL, 0, 0, single_win);
    ftcore_win_start(&nobody, 1, 0, single_win);
    ftcore_win_complete(single_win);
    ftcore_win_wait(single_win);
    ftcore_win_lock_all(0, single_win);
    ftcore_put(NULL, 0, FTCORE_LONG, right, 9, 0, FTCORE_LONG, single_win);
    ftcore_get_accumulate(NULL, 0, FTCORE_INT, NULL, 0, FTCORE_INT, right, 0, 0, FTCORE_INT,
                          FTCORE_SUM, single_win);
    ftcore_win_unlock_all(single_win);
    ftcore_bcast(NULL, 0, FTCORE_INT, 0);
    ftcore_allreduce(NULL, NULL, 0, FTCORE_INT, FTCORE_MAX);
    ftcore_allgather(NULL, 0, FTCORE_INT, NULL, 0, FTCORE_INT);
    ftcore_alltoall(NULL, 0, FTCORE_INT, NULL, 0, FTCORE_INT);
    CHECK(value == 5);
}

static void epochs_on_two_windows(void) {
    char mark = 'a' + rank;
    int origins[] = {left, rank}, targets[] = {rank, right}, count = size > 1 ? 2 : 1;
    ftcore_win_post(origins, count, 0, mixed_win);
    ftcore_win_post(&left, 1, 0, byte_win);
    ftcore_win_start(&right, 1, 0, byte_win);
    ftcore_win_start(targets, count, 0, mixed_win);
    ftcore_put(&mark, 1, FTCORE_CHAR, right, 0, 1, FTCORE_CHAR, byte_win);
    ftcore_put(&mark, 1, FTCORE_CHAR, rank, 0, 1, FTCORE_CHAR, mixed_win);
    ftcore_put(&mark, 1, FTCORE_CHAR, right, 1, 1, FTCORE_CHAR, mixed_win);
    ftcore_win_complete(mixed_win);
    ftcore_win_wait(mixed_win);
    CHECK(mixed[0] == mark && mixed[unit_of(rank)] == 'a' + left);
    ftcore_win_complete(byte_win);
    ftcore_win_wait(byte_win);
    CHECK(bytes[0] == 'a' + left);
}

static void collectives_in_place(void) {
    int root = size - 1, is_root = rank == root, sum = rank + 1, all[MOST_RANKS] = {0};
    ftcore_reduce(is_root ? FTCORE_IN_PLACE : &sum, is_root ? &sum : NULL, 1, FTCORE_INT,
                  FTCORE_SUM, root);
    CHECK(sum == (is_root ? size * (size + 1) / 2 : rank + 1));
    unsigned char bits = 1 << rank;
    ftcore_allreduce(FTCORE_IN_PLACE, &bits, 1, FTCORE_BYTE, FTCORE_BOR);
    CHECK(bits == (1 << size) - 1);

    all[rank] = 10 + rank;
    if (is_root) ftcore_gather(FTCORE_IN_PLACE, -1, 0, all, 1, FTCORE_INT, root);
    else ftcore_gather(&all[rank], 1, FTCORE_INT, NULL, -1, 0, root);
    CHECK(!is_root || (all[0] == 10 && all[root] == 10 + root));
    all[rank] = 20 + rank;
    ftcore_allgather(FTCORE_IN_PLACE, 0, 0, all, 1, FTCORE_INT);
    CHECK(all[left] == 20 + left && all[right] == 20 + right);
    for (int i = 0; i < size; i++) all[i] = 10 * rank + i;
    ftcore_alltoall(FTCORE_IN_PLACE, 0, 0, all, 1, FTCORE_INT);
    CHECK(all[left] == 10 * left + rank);
}

int main(void) {
    ftcore_init();
    ftcore_comm_rank(&rank);
    ftcore_comm_size(&size);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    const size_t large = BYTES + LARGE * sizeof(double);
    ftcore_win_allocate(BYTES + rank, unit_of(rank), &mixed, &mixed_win);
    ftcore_win_allocate(large, 1, &bytes, &byte_win);
    ftcore_win_allocate(rank ? 0 : sizeof *single, rank ? 1 : sizeof *single, &single, &single_win);
    ftcore_win_allocate(sizeof *held, sizeof *held, &held, &held_win);

    double begun, ended;
    ftcore_wtime(&begun);
    ftcore_win_lock(FTCORE_LOCK_EXCLUSIVE, rank, 0, held_win);
    *held = 100;
    ftcore_win_unlock(rank, held_win);
    ftcore_win_fence(0, mixed_win);
    ftcore_win_lock_all(0, held_win);
    int64_t step;
    while (ftcore_loop(STEPS, &step)) {
        memset(mixed, 0, BYTES);
        memset(bytes, 0, large);
        if (rank == 0) *single = 0;
        every_rank_has_its_own_unit();
        atomics_of_any_size_at_any_byte();
        the_written_side_may_be_larger();
        nobody_and_nothing();
        epochs_on_two_windows();
        collectives_in_place();

        long one = 1, old;
        ftcore_fetch_and_op(&one, &old, FTCORE_LONG, right, 0, FTCORE_SUM, held_win);
        ftcore_win_flush(right, held_win);
        CHECK(old == 100 + step);
    }
    ftcore_win_unlock_all(held_win);
    ftcore_win_fence(0, mixed_win);
    ftcore_wtime(&ended);
    if (*held != 100 + STEPS || ended <= begun) ftcore_abort("wrong after the loop");
    ftcore_win_free(&held_win);
    return ftcore_finalize();
}
