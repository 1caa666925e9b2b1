// Every kind of access, in an order that timing decides, among direct loads and stores. The last
// step checks what must hold in any order.
#include <ftcore.h>

enum { STEPS = 12, ROUNDS = 5, MOST_RANKS = 8 };
enum { TICKETS, GUARDED, MUTEX, SEEN, FROM_LEFT, SLOTS };

int main(void) {
    int rank, size;
    ftcore_init();
    ftcore_comm_rank(&rank);
    ftcore_comm_size(&size);
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    long *slots, tickets = 0, one = 1, zero = 0, old, wrong = 0;
    float *halves, half = 0.5f;
    char *letters;
    ftcore_win win, half_win, letter_win;
    ftcore_win_allocate(SLOTS * sizeof *slots, sizeof *slots, &slots, &win);
    ftcore_win_allocate(sizeof *halves, sizeof *halves, &halves, &half_win);
    ftcore_win_allocate(4, 1, &letters, &letter_win);
    ftcore_protect("tickets", &tickets, sizeof tickets);
    ftcore_protect("wrong", &wrong, sizeof wrong);

    int64_t step;
    while (ftcore_phases(STEPS, &step)) {
        if (step == FTCORE_SETUP) {
            int seed = rank == 1 ? 42 : 0, mine[MOST_RANKS], all[MOST_RANKS];
            ftcore_bcast(&seed, 1, FTCORE_INT, 1);
            for (int i = 0; i < size; i++) mine[i] = 10 * rank + i;
            ftcore_alltoall(mine, 1, FTCORE_INT, all, 1, FTCORE_INT);
            wrong += seed != 42 || all[left] != 10 * left + rank;
            ftcore_allgather(&rank, 1, FTCORE_INT, all, 1, FTCORE_INT);
            wrong += all[right] != right;
            ftcore_gather(&right, 1, FTCORE_INT, all, 1, FTCORE_INT, 0);
            wrong += rank == 0 && all[size - 1] != 0;
            ftcore_put("abc", 3, FTCORE_BYTE, right, 1, 3, FTCORE_BYTE, letter_win);
            ftcore_put("x", 1, FTCORE_BYTE, FTCORE_PROC_NULL, 0, 1, FTCORE_BYTE, letter_win);
        } else if (step == FTCORE_FINISH) {
            long n = STEPS * ROUNDS * size, sums[] = {tickets, slots[GUARDED]}, total;
            ftcore_allreduce(sums, sums, 2, FTCORE_LONG, FTCORE_SUM);
            ftcore_verify(sums[0] == n * (n - 1) / 2, "a ticket was lost or drawn twice");
            ftcore_verify(sums[1] == 2 * n, "a guarded update was lost");
            ftcore_verify(halves[0] == 0.5f * STEPS, "an accumulate was lost");
            ftcore_verify(letters[0] == 0 && letters[3] == 'c', "bytes went astray");
            ftcore_reduce(&wrong, &total, 1, FTCORE_LONG, FTCORE_SUM, 0);
            ftcore_verify(rank != 0 || total == 0, "a call returned the wrong data");
        } else {
            for (int round = 0; round < ROUNDS; round++) {
                ftcore_fetch_and_op(&one, &old, FTCORE_LONG, 1, TICKETS, FTCORE_SUM, win);
                ftcore_win_flush(1, win);
                tickets += old;
                // What a direct load saw goes to a peer, so a replay that saw another is found out.
                ftcore_put(&slots[TICKETS], 1, FTCORE_LONG, right, SEEN, 1, FTCORE_LONG, win);

                ftcore_win_lock(FTCORE_LOCK_EXCLUSIVE, right, 0, win);
                ftcore_get(&old, 1, FTCORE_LONG, right, GUARDED, 1, FTCORE_LONG, win);
                ftcore_win_flush_all(win);
                old++;
                ftcore_put(&old, 1, FTCORE_LONG, right, GUARDED, 1, FTCORE_LONG, win);
                ftcore_win_unlock(right, win);
                ftcore_win_lock(FTCORE_LOCK_EXCLUSIVE, rank, 0, win);
                slots[GUARDED]++;
                ftcore_win_unlock(rank, win);
            }
            ftcore_barrier();
            ftcore_win_lock_all(0, win);
            // It ignores return codes, and so never ends by itself on a rank that must roll back.
            for (old = 1; old != 0; ftcore_win_flush(0, win))
                ftcore_compare_and_swap(&one, &zero, &old, FTCORE_LONG, 0, MUTEX, win);
            ftcore_get_accumulate(&zero, 1, FTCORE_LONG, &old, 1, FTCORE_LONG, 0, MUTEX, 1,
                                  FTCORE_LONG, FTCORE_REPLACE, win);
            ftcore_win_unlock_all(win);
            wrong += old != 1;

            ftcore_win_post(&left, 1, 0, win);
            ftcore_win_start(&right, 1, 0, win);
            ftcore_put(&step, 1, FTCORE_LONG, right, FROM_LEFT, 1, FTCORE_LONG, win);
            ftcore_accumulate(&half, 1, FTCORE_FLOAT, right, 0, 1, FTCORE_FLOAT, FTCORE_SUM, half_win);
            ftcore_win_complete(win);
            ftcore_win_wait(win);
            wrong += slots[FROM_LEFT] != step;
        }
    }
    return ftcore_finalize();
}
