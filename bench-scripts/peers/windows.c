/* Times one-sided calls from rank 0 to rank 1, each followed by a flush. It prints what
 * ftcore/examples/access_cost.rs prints: a name and the best nanoseconds of a call. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST = 1 << 21, ROUNDS = 7 };
enum kind { PUT, GET, ACCUMULATE, SWAP };

static const struct {
    const char *name;
    enum kind kind;
    int words, calls;
} cases[] = {
    {"put-8B", PUT, 1, 20000},
    {"put-64KiB", PUT, 8192, 1000},
    {"put-16MiB", PUT, LONGEST, 3},
    {"get-64KiB", GET, 8192, 1000},
    {"accumulate-64KiB", ACCUMULATE, 8192, 1000},
    {"swap-1", SWAP, 1, 20000},
    {"swap-1024", SWAP, 1024, 50},
};

static void access_once(enum kind kind, int words, uint64_t *data, uint64_t *out, MPI_Win window) {
    MPI_Datatype word = MPI_UINT64_T;
    if (kind == PUT) MPI_Put(data, words, word, 1, 0, words, word, window);
    if (kind == GET) MPI_Get(out, words, word, 1, 0, words, word, window);
    if (kind == ACCUMULATE) MPI_Accumulate(data, words, word, 1, 0, words, word, MPI_SUM, window);
    for (int i = 0; kind == SWAP && i < words; i++)
        MPI_Compare_and_swap(data + i, data + i, out + i, word, 1, i, window);
    MPI_Win_flush(1, window);
}

int main(int argc, char **argv) {
    int rank;
    size_t bytes = LONGEST * sizeof(uint64_t);
    uint64_t *cells, *data = malloc(bytes), *out = malloc(bytes);
    MPI_Win window;
    if (!data || !out) return 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_allocate(bytes, sizeof *cells, MPI_INFO_NULL, MPI_COMM_WORLD, &cells, &window);
    memset(cells, 0, bytes);
    memset(data, 1, bytes);
    memset(out, 1, bytes);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    MPI_Barrier(MPI_COMM_WORLD);
    for (size_t c = 0; rank == 0 && c < sizeof cases / sizeof *cases; c++) {
        double best = 1e9;
        for (int round = 0; round < ROUNDS; round++) {
            double start = MPI_Wtime();
            for (int call = 0; call < cases[c].calls; call++)
                access_once(cases[c].kind, cases[c].words, data, out, window);
            double time = (MPI_Wtime() - start) / cases[c].calls;
            if (time < best) best = time;
        }
        printf("%s %.0f\n", cases[c].name, 1e9 * best);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
