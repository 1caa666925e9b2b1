/* Times one-sided epochs from rank 0 to rank 1. It prints what bench-scripts/rust/src/bin/access_cost.rs
 * prints: a name and the best nanoseconds of an epoch. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST = 1 << 21, ROUNDS = 7 };
/* Those before LOCKED run under MPI_Win_lock_all, and end in a flush. */
enum kind { PUT, PUTS, GET, ACCUMULATE, ADD, SWAP, LOCKED, FENCED, POSTED };

static const struct {
    const char *name;
    enum kind kind;
    int words, calls;
} cases[] = {
    {"put-8B", PUT, 1, 10000},
    {"put-64KiB", PUT, 8192, 1000},
    {"put-16MiB", PUT, LONGEST, 3},
    {"put-and-flush-16MiB", PUT, LONGEST, 3},
    {"1024-puts-8B", PUTS, 1024, 100},
    {"get-8B", GET, 1, 10000},
    {"get-64KiB", GET, 8192, 1000},
    {"accumulate-64KiB", ACCUMULATE, 8192, 1000},
    {"fetch-and-add", ADD, 1, 10000},
    {"swap", SWAP, 1, 10000},
    {"1024-swaps", SWAP, 1024, 50},
    {"lock-put-unlock", LOCKED, 1, 10000},
    {"put-fence", FENCED, 1, 5000},
    {"put-pscw", POSTED, 1, 5000},
};

static MPI_Win window;
static MPI_Group other;

static void origin(enum kind kind, int words, uint64_t *data, uint64_t *out) {
    MPI_Datatype word = MPI_UINT64_T;
    if (kind == LOCKED) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    if (kind == POSTED) MPI_Win_start(other, 0, window);

    if (kind == PUT || kind >= LOCKED) MPI_Put(data, words, word, 1, 0, words, word, window);
    for (int i = 0; kind == PUTS && i < words; i++) MPI_Put(data + i, 1, word, 1, i, 1, word, window);
    if (kind == GET) MPI_Get(out, words, word, 1, 0, words, word, window);
    if (kind == ACCUMULATE) MPI_Accumulate(data, words, word, 1, 0, words, word, MPI_SUM, window);
    if (kind == ADD) MPI_Fetch_and_op(data, out, word, 1, 0, MPI_SUM, window);
    for (int i = 0; kind == SWAP && i < words; i++)
        MPI_Compare_and_swap(data + i, data + i, out + i, word, 1, i, window);

    if (kind < LOCKED) MPI_Win_flush(1, window);
    if (kind == LOCKED) MPI_Win_unlock(1, window);
    if (kind == FENCED) MPI_Win_fence(0, window);
    if (kind == POSTED) MPI_Win_complete(window);
}

static void target(enum kind kind) {
    if (kind == FENCED) MPI_Win_fence(0, window);
    if (kind == POSTED) MPI_Win_post(other, 0, window);
    if (kind == POSTED) MPI_Win_wait(window);
}

int main(int argc, char **argv) {
    int rank, peer;
    size_t bytes = LONGEST * sizeof(uint64_t);
    uint64_t *cells, *data = malloc(bytes), *out = malloc(bytes);
    MPI_Group world;
    if (!data || !out) return 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    peer = !rank;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &peer, &other);
    MPI_Win_allocate(bytes, sizeof *cells, MPI_INFO_NULL, MPI_COMM_WORLD, &cells, &window);
    memset(cells, 0, bytes);
    memset(data, 1, bytes);
    memset(out, 1, bytes);
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        enum kind kind = cases[c].kind;
        double best = 1e9;
        MPI_Barrier(MPI_COMM_WORLD);
        if (kind < LOCKED) MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
        if (kind == FENCED) MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
        for (int round = 0; round < ROUNDS; round++) {
            double start = MPI_Wtime();
            for (int call = 0; call < cases[c].calls; call++) {
                if (rank == 0) origin(kind, cases[c].words, data, out);
                else target(kind);
            }
            double time = (MPI_Wtime() - start) / cases[c].calls;
            if (time < best) best = time;
        }
        if (kind < LOCKED) MPI_Win_unlock_all(window);
        if (kind == FENCED) MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        if (rank == 0) printf("%s %.1f\n", cases[c].name, 1e9 * best);
    }
    MPI_Win_free(&window);
    return MPI_Finalize();
}
