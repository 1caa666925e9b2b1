// Ranks draw tickets under a lock, in loops of different lengths, from a window in their own memory.
#include <ftcore.h>

enum { ROUNDS = 300 };

int main(void) {
    static long counter, drawn;
    int rank, ranks;
    ftcore_win win;
    ftcore_init();
    ftcore_comm_rank(&rank);
    ftcore_comm_size(&ranks);
    ftcore_win_create(&counter, sizeof counter, sizeof counter, &win);
    ftcore_protect("drawn", &drawn, sizeof drawn);

    int64_t step;
    while (ftcore_free_phases(ROUNDS * (rank + 1), &step)) {
        long one = 1, ticket, sum, tickets = ROUNDS * ranks * (ranks + 1) / 2;
        if (step == FTCORE_FINISH) {
            ftcore_allreduce(&drawn, &sum, 1, FTCORE_LONG, FTCORE_SUM);
            ftcore_verify(sum == tickets * (tickets - 1) / 2, "a ticket was lost or drawn twice");
            ftcore_verify(counter == (rank == 0 ? tickets : 0), "the counter is not in the program's memory");
        } else if (step != FTCORE_SETUP) {
            ftcore_win_lock(FTCORE_LOCK_EXCLUSIVE, 0, 0, win);
            ftcore_fetch_and_op(&one, &ticket, FTCORE_LONG, 0, 0, FTCORE_SUM, win);
            if (ftcore_win_unlock(0, win) == 0) drawn += ticket;
        }
    }
    return ftcore_finalize();
}
