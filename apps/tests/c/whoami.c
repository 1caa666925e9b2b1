/* Each rank prints one line for each argument: a variable's value, or one of the facts below. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size;
    cpu_set_t cpus;
    char text[4096];
    if (sched_getaffinity(0, sizeof cpus, &cpus)) return 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 1; i < argc; i++) {
        const char *value = text;
        text[0] = 0;
        if (!strcmp(argv[i], "size")) {
            sprintf(text, "%d", size);
        } else if (!strcmp(argv[i], "directory")) {
            if (!getcwd(text, sizeof text)) return 1;
        } else if (!strcmp(argv[i], "host")) {
            if (gethostname(text, sizeof text)) return 1;
        } else if (!strcmp(argv[i], "cpus")) {
            for (int cpu = 0; cpu < CPU_SETSIZE && strlen(text) < 4000; cpu++)
                if (CPU_ISSET(cpu, &cpus)) sprintf(text + strlen(text), *text ? ",%d" : "%d", cpu);
        } else if (!strcmp(argv[i], "stderr")) {
            fprintf(stderr, "error of %d\n", rank);
            continue;
        } else {
            value = getenv(argv[i]);
        }
        printf("%d %s=%s\n", rank, argv[i], value ? value : "unset");
    }
    return MPI_Finalize();
}
