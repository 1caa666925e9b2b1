// A list that gains a particle in each step, as far from the last as standard input says.
//
//   particles fixed|resizable
#include <ftcore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, is_resizable = argc > 1 && !strcmp(argv[1], "resizable");
    int64_t step, seed = 0, *list = malloc(sizeof *list);
    size_t bytes = sizeof *list;
    ftcore_init();
    ftcore_comm_rank(&rank);
    list[0] = rank;
    ftcore_protect("seed", &seed, sizeof seed);
    if (is_resizable) {
        ftcore_protect_resizable("list", &list, &bytes);
    } else {
        ftcore_protect("bytes", &bytes, sizeof bytes);
        ftcore_protect("list", list, bytes);
    }
    while (ftcore_phases(10, &step)) {
        if (step == FTCORE_SETUP) {
            if (rank == 0 && scanf("%ld", &seed) != 1) seed = -1;
            ftcore_bcast(&seed, 1, FTCORE_INT64_T, 0);
        } else if (step == FTCORE_FINISH) {
            ftcore_digest(rank, list, bytes);
            ftcore_verify(list[10] == rank + 10 * seed && seed == 3, "a particle is wrong");
        } else {
            size_t count = bytes / sizeof *list;
            list = realloc(list, bytes += sizeof *list);
            list[count] = list[count - 1] + seed;
            if (!is_resizable) ftcore_protect("list", list, bytes);
            ftcore_barrier();
        }
    }
    return ftcore_finalize();
}
