/* A marked program that does random things to files, as its seed says. What it finds decides what it
 * does next, so a file that was wrong at any time shows in the end. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <ftcore.h>
#include <mpi.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "file_checks.h"

enum { STEPS = 40, LONGEST = 20000 };

static int rank, ranks, step;
static uint64_t state;
static char bytes[LONGEST];

static void mix(uint64_t value) { state = (state ^ value) * 0x100000001b3 + 1; }

static unsigned below(unsigned bound) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 33) % bound;
}

/* One of this rank's few names, so that calls meet. */
static const char *any_name(void) {
    static char paths[2][64];
    static int turn;
    static const char *const NAMES[] = {"a", "b", "c", "old", "d", "e", "d/a", "d/b", "e/a", "d/e", "d/e/a"};
    turn ^= 1;
    snprintf(paths[turn], sizeof *paths, "rank-%d/%s", rank, NAMES[below(11)]);
    return paths[turn];
}

static size_t fill(void) {
    size_t len = 1 + below(below(4) ? 100 : LONGEST);
    memset(bytes, 'a' + below(26), len);
    return len;
}

static void write_to(int flags) {
    int file = open(any_name(), O_WRONLY | O_CREAT | flags, 0644);
    size_t len = fill();
    mix(pwrite(file, bytes, len, flags ? 0 : below(LONGEST)));
    close(file);
}

static void read_all(const char *path) {
    int file = open(path, O_RDONLY);
    for (ssize_t len; (len = read(file, bytes, LONGEST)) > 0;)
        for (ssize_t i = 0; i < len; i++) mix(bytes[i]);
    close(file);
}

static void store_through_a_mapping(void) {
    struct stat status;
    int file = open(any_name(), O_RDWR);
    if (file >= 0 && fstat(file, &status) == 0 && status.st_size > 0) {
        char *mapped = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        mapped[below(status.st_size)] ^= 1;
        munmap(mapped, status.st_size);
    }
    close(file);
}

static void count_entries(void) {
    DIR *directory = opendir(any_name());
    while (directory && readdir(directory)) mix(1);
    if (directory) closedir(directory);
}

static void act(void) {
    char command[200];
    struct stat status;
    const char *name = any_name();
    switch (below(17)) {
    case 0: case 1: write_to(O_APPEND); break;
    case 2: write_to(O_TRUNC); break;
    case 3: case 4: write_to(0); break;
    case 5: mix(truncate(name, below(LONGEST))); break;
    case 6: case 7: mix(rename(name, any_name())); break;
    case 8: mix(remove(name)); break;
    case 9: mix(mkdir(name, 0755)); break;
    case 10: mix(below(2) ? link(name, any_name()) : symlink(below(2) ? "a" : "d", name)); break;
    case 11: mix(chmod(name, below(2) ? 0700 : 0750)); break;
    case 12: store_through_a_mapping(); break;
    case 13: read_all(name); break;
    case 14: count_entries(); break;
    case 15: mix(lstat(name, &status) ? 0 : status.st_mode + (S_ISREG(status.st_mode) ? status.st_size : 0)); break;
    default:
        snprintf(command, sizeof command, "exec 2>/dev/null; echo %u >>%s", below(1000), name);
        mix(system(command));
    }
}

/* All write their own part of one file, and then each reads all of it. */
static void share(void) {
    int file = open("shared", O_WRONLY | O_CREAT, 0644);
    CHECK(pwrite(file, &state, sizeof state, (below(8) * ranks + rank) * sizeof state) > 0 && close(file) == 0);
    MPI_Barrier(MPI_COMM_WORLD);
    read_all("shared");
}

int main(int argc, char **argv) {
    char path[64];
    int seed = atoi(argv[1]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    state = seed * 1000 + rank;
    for (int i = 0; i < 30; i++) act();
    /* No checkpoint has this, so a set-up that runs again must find what the first did. */
    uint64_t found_in_setup = state;
    snprintf(path, sizeof path, "rank-%d/open", rank);
    FILE *kept_open = fopen(path, "w");
    ftcore_protect("step", &step, sizeof step), ftcore_protect("state", &state, sizeof state);
    for (; step < STEPS; step++) {
        ftcore_mark();
        mix(found_in_setup);
        for (unsigned count = below(8); count > 0; count--) act();
        fprintf(kept_open, "%u\n", below(1000));
        /* Somebody else may add to this file too, and may put files in this directory. */
        snprintf(path, sizeof path, "rank-%d/log", rank);
        FILE *log = fopen(path, "a");
        CHECK(log && fprintf(log, "%u\n", below(1000)) > 0 && fclose(log) == 0);
        snprintf(path, sizeof path, "rank-%d/new-%d", rank, step / 8);
        mkdir(path, 0755);
        if (seed % 3 == 0 && step % 7 == 0) share();
        usleep(3000);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    fprintf(kept_open, "%llu\n", (unsigned long long)state);
    CHECK(fclose(kept_open) == 0);
    return MPI_Finalize();
}
