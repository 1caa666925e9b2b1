/* A marked program that duplicates, redirects and rotates its files. Its argument adds one more way. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <ftcore.h>
#include <mpi.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "file_checks.h"

/* Adds a record, and then counts it at the head of the file through a duplicate, as NumPy would. */
static void add_record(int step) {
    FILE *file = fopen("records", "a");
    CHECK(file && fprintf(file, "%8d", step) == 8 && fclose(file) == 0);
    char count[9] = "";
    int bare = open("records", O_RDWR);
    CHECK(pread(bare, count, 8, 0) == 8);
    file = fdopen(step % 2 ? dup(bare) : fcntl(bare, F_DUPFD_CLOEXEC, 40), "r+");
    CHECK(file && fprintf(file, "%8d", atoi(count) + 1) == 8 && fclose(file) == 0 && close(bare) == 0);
}

/* Too long to be copied, though it takes no room. */
static void make_long(const char *path, int number) {
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    CHECK(dprintf(file, "%d ", number) > 0 && ftruncate(file, 65 << 20) == 0 && close(file) == 0);
}

static void rotate(int step) {
    if (step == 0) make_long("dump.1", 1), make_long("dump.now", 2);
    if (step == 13) CHECK(rename("dump.1", "dump.2") == 0 && rename("dump.now", "dump.1") == 0);
    if (step == 29) {
        CHECK(number_or("dump.2", 0) == 1 && number_or("dump.1", 0) == 2);
        CHECK(unlink("dump.1") == 0 && unlink("dump.2") == 0);
    }
}

/* The directory is empty when it goes, and gets a child once it is made again. */
static void start_afresh(int step) {
    if (step == 0) CHECK(mkdir("out", 0700) == 0);
    if (step == 12) CHECK(rmdir("out") == 0 && mkdir("out", 0700) == 0 && mkdir("out/part", 0700) == 0);
}

int main(int argc, char **argv) {
    int rank, step = 0, first = -1, second = -1;
    FILE *log = NULL;
    CHECK(freopen("output", "a", stdout));
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank > 0) CHECK(freopen("/dev/null", "w", stdout));
    if (rank == 0) first = open("merged", O_WRONLY | O_CREAT | O_TRUNC, 0600), second = dup(first);
    ftcore_protect("step", &step, sizeof step);
    for (; step < 30; step++) {
        ftcore_mark();
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank > 0) continue;
        printf("%d ", step);
        CHECK(dprintf(first, "%d", step) > 0 && write(second, ";", 1) == 1);
        if (!log) log = fopen("log", argc > 1 && !strcmp(argv[1], "truncated") ? "w" : "a");
        fprintf(log, "%d ", step);
        add_record(step), rotate(step), start_afresh(step);
    }
    return MPI_Finalize();
}
