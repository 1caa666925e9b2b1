/* Prints the speed of ISA-L's Reed-Solomon encoder, in GB/s of data, on one core: 8 shards of
 * 8 MiB. Its argument is the number of parities. */
#include <isa-l/erasure_code.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SHARDS = 8, SHARD = 8 << 20, MOST_PARITIES = 8 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(int argc, char **argv) {
    int parities = argc > 1 ? atoi(argv[1]) : 2;
    if (parities < 1 || parities > MOST_PARITIES) return 2;
    unsigned char *shards[SHARDS + MOST_PARITIES];
    for (int s = 0; s < SHARDS + parities; s++) {
        /* Staggered, so that the shards do not fall on the same cache sets. */
        unsigned char *memory = aligned_alloc(4096, SHARD + 4096);
        if (!memory) return 1;
        shards[s] = memory + 192 * s;
        for (int i = 0; i < SHARD; i++) shards[s][i] = rand();
    }
    unsigned char matrix[(SHARDS + MOST_PARITIES) * SHARDS], tables[32 * SHARDS * MOST_PARITIES];
    gf_gen_cauchy1_matrix(matrix, SHARDS + parities, SHARDS);
    ec_init_tables(SHARDS, parities, matrix + SHARDS * SHARDS, tables);
    double best = 1e9;
    for (int repeat = 0; repeat < 20; repeat++) {
        double start = now();
        ec_encode_data(SHARD, SHARDS, parities, tables, shards, shards + SHARDS);
        double seconds = now() - start;
        if (seconds < best) best = seconds;
    }
    printf("%.2f\n", (double)SHARDS * SHARD / best / 1e9);
    return 0;
}
