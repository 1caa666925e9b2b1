/* A marked program that writes each snapshot to a new directory, links to it, and removes old ones. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftcore.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "file_checks.h"

static const char *named(const char *format, int number) {
    static char path[64];
    snprintf(path, sizeof path, format, number);
    return path;
}

static long number_in(const char *path) { return number_or(path, 0); }

static void put(const char *path, long number) {
    FILE *file = fopen(path, "w");
    CHECK(file && fprintf(file, "%8ld", number) > 0 && fclose(file) == 0);
}

static mode_t mode_of(const char *path) {
    struct stat status;
    CHECK(stat(path, &status) == 0);
    return status.st_mode & 0777;
}

static int snapshots(void) {
    int count = 0;
    DIR *directory = opendir(".");
    for (struct dirent *entry; (entry = readdir(directory));) count += !strncmp(entry->d_name, "step-", 5);
    closedir(directory);
    return count;
}

/* The set-up and every step do this. */
static void use_a_directory_briefly(void) {
    CHECK(mkdir("brief", 0700) == 0 && mode_of("brief") == 0700 && rmdir("brief") == 0);
}

/* Adds the step to the last snapshot's sum, which it finds in three ways. */
static void take_snapshot(int step, int copy) {
    long sum = number_in("latest/fields/sum");
    CHECK(sum == number_in("sum") && sum == number_in("copy"));
    CHECK(mkdir("new", 0700) == 0 && mkdir("new/fields", 0700) == 0);
    put("new/fields/sum", sum + step);
    CHECK(chmod("new/fields/sum", 0600) == 0);
    CHECK(access(named("step-%d", step), F_OK) == -1 && !opendir(named("step-%d", step)));
    CHECK(lstat(named("step-%d", step), &(struct stat){0}) == -1);
    CHECK(snapshots() == (step < 6 ? step / 3 : 2));
    CHECK(rename("new", named("step-%d", step)) == 0);
    CHECK(step == 0 || (unlink("latest") == 0 && unlink("sum") == 0));
    CHECK(symlink(named("step-%d", step), "latest") == 0 && link("latest/fields/sum", "sum") == 0);
    int source = open("sum", O_RDONLY);
    CHECK(copy_file_range(source, NULL, copy, &(off_t){0}, 8, 0) == 8 && close(source) == 0);
    if (step < 6) return;
    CHECK(number_in(named("step-%d/fields/sum", step - 6)) == sum - (step - 3));
    CHECK(mode_of(named("step-%d/fields/sum", step - 6)) == 0600);
    CHECK(mode_of(named("step-%d", step - 6)) == 0700);
    CHECK(unlink(named("step-%d/fields/sum", step - 6)) == 0);
    CHECK(rmdir(named("step-%d/fields", step - 6)) == 0 && remove(named("step-%d", step - 6)) == 0);
}

int main(int argc, char **argv) {
    int rank, step = 0, copy = -1;
    long found = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const char *way = argc > 1 ? argv[1] : "";
    FILE *scratch = strcmp(way, "scratch") ? NULL : tmpfile();
    if (rank == 0) {
        /* When it first runs, the set-up finds nothing to start from or to clear away. */
        struct stat status;
        found = number_in("latest/fields/sum") + number_in("unit") + (stat("logs", &status) == 0);
        unlink("logs/1"), rename("logs", "old-logs");
        CHECK(mkdir("logs", 0700) == 0);
        use_a_directory_briefly();
        put("copy", 0), copy = open("copy", O_RDWR);
    }
    ftcore_protect("step", &step, sizeof step);
    for (; step < 30; step++) {
        ftcore_mark();
        if (rank == 1 && !strcmp(way, "parts")) put(named("part-%d", step), step);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank > 0) continue;
        if (scratch) fputc('.', scratch);
        if (step == 17) halt_if_asked();
        CHECK(strcmp(way, "parts") || unlink(named("part-%d", step)) == 0);
        CHECK(mkdir("logs", 0700) == -1 && errno == EEXIST);
        put(named("logs/%d", step), step);
        use_a_directory_briefly();
        if (step == 12) CHECK(symlink("short", "unit") == 0 && rename("earlier", "archive") == 0);
        if (step >= 12) {
            FILE *unit = fopen("unit", "a");
            CHECK(unit && fprintf(unit, " %d", step) > 0 && fclose(unit) == 0);
        }
        if (step % 3 == 0) take_snapshot(step, copy);
    }
    if (rank == 0) printf("= %ld %ld\n", found, number_in("sum"));
    return MPI_Finalize();
}
