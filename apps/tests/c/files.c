/* A marked program that uses files in the current directory. Its arguments say in which ways. */
#define _GNU_SOURCE
#include <aio.h>
#include <errno.h>
#include <fcntl.h>
#include <ftcore.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "file_checks.h"

enum { LONG = 3 << 20 };

static char **ways;
static int step;

static int does(const char *way) {
    for (char **word = ways; *word; word++)
        if (!strcmp(*word, way)) return 1;
    return 0;
}

static long number_in(const char *path) { return number_or(path, -1); }

static void put(const char *path, const char *mode, long number, int width) {
    FILE *file = fopen(path, mode);
    CHECK(file);
    fprintf(file, "%-*ld ", width, number), fclose(file);
}

static void *log_step(void *path) {
    put(path, "a", step, 0);
    return NULL;
}

static void change_in_place(int bare, FILE *stream, long *mapped) {
    long count = 0;
    CHECK(pread(bare, &count, sizeof count, 0) >= 0);
    count += step;
    CHECK(pwrite(bare, &count, sizeof count, 0) > 0);
    CHECK(ftruncate(bare, 100 - step) == 0);
    rewind(stream);
    CHECK(fscanf(stream, "%ld", &count) == 1);
    rewind(stream), fprintf(stream, "%8ld", count + step);
    fseek(stream, 0, SEEK_END), fprintf(stream, " %d", step), fflush(stream);
    *mapped += step;
}

/* Each of the two files is changed by one call alone. */
static void change_indirectly(void) {
    char text[16];
    int queued = open("queued", O_RDWR | O_CREAT, 0600), sent = open("sent", O_RDWR | O_CREAT, 0600);
    CHECK(step == 0 || number_in("queued") == number_in("sent"));
    struct aiocb request = {.aio_fildes = queued, .aio_buf = text, .aio_nbytes = 8};
    snprintf(text, sizeof text, "%8d", step ? (int)number_in("sent") + step : 0);
    CHECK(aio_write(&request) == 0);
    while (aio_error(&request) == EINPROGRESS) usleep(100);
    CHECK(aio_return(&request) == 8 && sendfile(sent, queued, &(off_t){0}, 8) == 8);
    close(queued), close(sent);
}

static void replace_by_name(void) {
    char name[] = "temporary-XXXXXX";
    int made = mkstemp(name);
    CHECK(dprintf(made, "%ld", number_in("newest") + step) > 0 && close(made) == 0);
    CHECK(step == 0 || renameat(AT_FDCWD, "newest", AT_FDCWD, "older") == 0);
    CHECK(renameat(AT_FDCWD, name, AT_FDCWD, "newest") == 0);
    CHECK(step != 12 || unlinkat(AT_FDCWD, "doomed", 0) == 0);
    CHECK(step != 13 || (number_in("cut") == 1234 && truncate("cut", 2) == 0));
    if (step == 14) put("late", "a", step, 0);
}

int main(int argc, char **argv) {
    ways = argv;
    FILE *early = NULL, *input = NULL, *stream = NULL, *scratch = NULL;
    if (does("early")) early = fopen("early", "a"), fputs("start ", early), fflush(early);
    long first = does("counted") ? number_in("short") : 0, sum = 0, number = 0, *mapped = NULL;
    int rank, bare = -1, raw = -1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank > 0 && early) fclose(early);
    if (does("restart"))
        first = number_in("short") + number_in("long") + 100 * (access("absent", F_OK) == 0);
    if (rank == 0 && does("read")) {
        input = fopen("numbers", "r"), raw = open("numbers", O_RDONLY);
        CHECK(fscanf(input, "%ld", &sum) == 1);
    }
    if (rank == 0 && does("update")) {
        int file = open("mapped", O_RDWR | O_CREAT, 0600);
        CHECK(ftruncate(file, sizeof *mapped) == 0);
        mapped = mmap(NULL, sizeof *mapped, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), close(file);
        bare = open("bare", O_RDWR | O_CREAT, 0600);
        stream = fopen("stream", "w+"), fprintf(stream, "%8d", 0);
    }
    if (rank == 0 && does("scratch")) scratch = tmpfile();
    ftcore_protect("step", &step, sizeof step);
    ftcore_protect("sum", &sum, sizeof sum);
    for (; step < 30; step++) {
        ftcore_mark();
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank > 0) continue;
        if (step == 17) halt_if_asked();
        if (early) fprintf(early, "%d ", step), fflush(early);
        if (input) {
            char byte;
            CHECK(fscanf(input, "%ld", &number) == 1 && read(raw, &byte, 1) == 1);
            sum += number + byte;
        }
        if (does("stdin")) CHECK(scanf("%ld", &number) == 1), sum += number;
        if (mapped) change_in_place(bare, stream, mapped), change_indirectly();
        if (does("names")) replace_by_name();
        if (scratch) fprintf(scratch, "%d ", step), put("beside", "a", step, 0);
        if (does("thread")) {
            pthread_t thread;
            pthread_create(&thread, NULL, log_step, "thread"), pthread_join(thread, NULL);
        }
        if (step == 12 && does("child")) CHECK(system("true") == 0);
        if (step % 8 == 3 && does("counted")) put("short", "w", first + step, 0);
        if (step % 8 == 3 && does("restart")) {
            put("long", "w", number_in("long") + 1, LONG);
            put("short", "w", step, 0), put("absent", "w", step, 0);
        }
    }
    if (scratch)
        for (rewind(scratch); fscanf(scratch, "%ld", &number) == 1;) sum += number;
    if (rank == 0) printf("= %ld %ld\n", first, sum);
    return MPI_Finalize();
}
