/* A program that names none of its state, and checks all of it. With -DMARKED it names only its counter.
 * The argument adds a way to its steps, and DIE=RANK@STEP kills a rank once. With HOLD=STEP it stays
 * in that step, until it is resumed without. With AWAIT it waits for checkpoints in step 15. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "await_checkpoints.h"
#include "expect.h"
#include "first_time.h"
#ifdef MARKED
#include <ftcore.h>
#endif
#ifndef STEPS
#define STEPS 40
#endif

static const char *way;
static int rank, step, does_leave;
static volatile sig_atomic_t signals;
static pthread_barrier_t turn;
static pthread_mutex_t held = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static void *volatile kept;

static int is(const char *name) { return !strcmp(way, name); }

static void count_signal(int number) { signals += number == SIGALRM; }

static void *count_turns(void *unused) {
    static __thread long turns;
    for (; pthread_barrier_wait(&turn), !does_leave; pthread_barrier_wait(&turn)) turns++;
    return (char *)unused + turns;
}

static void *sleep_whole(void *unused) { return usleep(300000) ? &errno : unused; }

/* As a library for a file format does, it keeps records in its own memory and an index at the file's head. */
static void record(int file, int value) {
    static int waiting[7], count, written;
    if (value >= 0) waiting[count++] = value;
    if (value >= 0 && count < 7) return;
    EXPECT(pwrite(file, waiting, 4 * count, 4 + 4 * written) == 4 * count);
    written += count, count = 0;
    EXPECT(pwrite(file, &written, 4, 0) == 4);
}

static void block_images(void) {
    static int listener;
    static pid_t child;
    struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    if (is("socket") && step == 2) {
        listener = socket(AF_INET, SOCK_STREAM, 0);
        EXPECT(!bind(listener, (struct sockaddr *)&loopback, sizeof loopback) && !listen(listener, 1));
    }
    if (is("socket") && step == 30) close(listener);
    if (is("child") && step == 2 && !(child = fork())) _exit(7);
    int status;
    if (is("child") && step == 30) EXPECT(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
}

/* It is another in each process, which no log sees. */
static int kernels_id(void) { return syscall(SYS_getpid); }

/* The id that `getpid` gives stays the same, and goes on naming this process. */
static void use_process_id(int first) {
    char path[64], link[2][256] = {{0}};
    int shown, status;
    struct stat about;
    EXPECT(getpid() == first && !kill(first, 0) && getpgid(first) == getpgrp());
    sprintf(path, "/proc/%d/stat", first);
    FILE *file = fopen(path, "r");
    EXPECT(file && fscanf(file, "%d", &shown) == 1 && shown == kernels_id() && !fclose(file) && !stat(path, &about));
    sprintf(path, "/proc/%d/exe", first);
    EXPECT(readlink(path, link[0], 255) > 0 && readlink("/proc/self/exe", link[1], 255) > 0 && !strcmp(link[0], link[1]));
    if (!fork()) _exit(getpid() == first || getppid() != first);
    EXPECT(wait(&status) > 0 && !status);
}

static void send_own_process_id(void) {
    long words[3] = {step == 5 ? kernels_id() : 0};
    if (rank) MPI_Send(words, 3, MPI_LONG, 0, 100 + step, MPI_COMM_WORLD);
    if (!rank) MPI_Recv(words, 3, MPI_LONG, 1, 100 + step, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* As ARMCI does. A host that keeps addresses random gives a replay other ones. */
static void send_addresses(void) {
    void *own[] = {malloc(100), own, malloc(1 << 20), NULL}, *all[2 * 4];
    MPI_Win window;
    MPI_Win_allocate(64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &own[3], &window);
    int count = personality(-1) & ADDR_NO_RANDOMIZE ? 4 : 2;
    MPI_Allgather(own, count, MPI_AINT, all, count, MPI_AINT, MPI_COMM_WORLD);
    MPI_Win_free(&window);
}

static int is_held(void) {
    int holds = getenv("HOLD") && atoi(getenv("HOLD")) == step;
    MPI_Allreduce(MPI_IN_PLACE, &holds, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    return holds;
}

int main(int argc, char **argv) {
    struct timeval start;
    /* Nothing has called `realloc` yet, as `dlerror` does. */
    EXPECT(!dlopen("/absent.so", RTLD_NOW) && strstr(dlerror(), "absent.so") && !dlerror());
    EXPECT(!getenv("LIBRARY") || dlopen(getenv("LIBRARY"), RTLD_NOW));
    gettimeofday(&start, NULL);
    srand(start.tv_usec);
    int provided, ends[2], victim = -1, fatal = -1, value, event = eventfd(0, 0);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    way = argc > 1 ? argv[1] : "";
    if (getenv("DIE")) sscanf(getenv("DIE"), "%d@%d", &victim, &fatal);
    int first_id = getpid();
    if (is("rate") || is("id")) srand(is("id") ? first_id : kernels_id());
    if (is("pid") && !rank) printf("= took %d s\n", kernels_id());
    for (int row = 0; is("sparse") && row < 10000; row++) *(char *)(kept = malloc(100000)) = 1;
    size_t len = argc > 2 ? (size_t)atoi(argv[2]) << 20 : 4096;
    char name[32], *filled = memset(malloc(len), 1, len);
    long total = 0, drawn = 0, *lazy = NULL, *counter;

    sprintf(name, "records-%d", is("named") ? getpid() : rank);
    int records = open(name, O_RDWR | O_CREAT | O_TRUNC, 0600);
    sprintf(name, "log-%d", rank);
    FILE *log = fopen(name, "w"), *scratch = tmpfile();
    EXPECT(!pipe(ends) && !pthread_barrier_init(&turn, NULL, 2) && !pthread_mutex_lock(&held));
    pthread_t counting, sleeping;
    EXPECT(!pthread_create(&counting, NULL, count_turns, NULL));
    EXPECT(!pthread_create(&sleeping, NULL, sleep_whole, NULL));
    signal(SIGALRM, count_signal), fesetround(FE_UPWARD), umask(027);
    MPI_Win window;
    MPI_Win_allocate(8, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &counter, &window);
    *counter = 0;
    MPI_Win_fence(0, window);
#ifdef MARKED
    ftcore_protect("step", &step, sizeof step);
#endif
    for (; step < STEPS; step++) {
        do {
#ifdef MARKED
            ftcore_mark();
#endif
        } while (is_held() && !usleep(5000));
        if (getenv("AWAIT") && step == 15) await_checkpoints(!victim);
        if (rank == victim && step == fatal && first_time("die")) raise(SIGKILL);
        if (step == 3) lazy = calloc(1, sizeof *lazy);
        if (step == 12) EXPECT(!mkdir(rank ? "later-1" : "later-0", 0777) && !chdir(rank ? "later-1" : "later-0"));
        if (lazy) ++*lazy;
        if (is("pid")) send_own_process_id();
        if (is("id")) use_process_id(first_id);
        if (is("addresses")) send_addresses();
        if (is("volume")) MPI_Bcast(filled, len, MPI_CHAR, 0, MPI_COMM_WORLD);
        if (!rank) block_images();
        long sample = rand() % 1000, both, one = 1;
        MPI_Allreduce(&sample, &both, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        if (!rank) printf("= rate %ld\n", both);
        total += both, drawn += sample, filled[len / STEPS * step]++;
        MPI_Accumulate(&one, 1, MPI_LONG, !rank, 0, 1, MPI_LONG, MPI_SUM, window);
        MPI_Win_fence(0, window);

        record(records, step), fprintf(log, "%d\n", step), fprintf(scratch, "%ld\n", sample);
        EXPECT(write(ends[1], &step, 4) == 4 && !eventfd_write(event, 1) && !raise(SIGALRM));
        EXPECT(!pthread_mutex_lock(&held) && !pthread_mutex_unlock(&held));
        pthread_barrier_wait(&turn), pthread_barrier_wait(&turn);
        usleep(15000);
    }
    void *turns, *interruption;
    does_leave = 1, pthread_barrier_wait(&turn), record(records, -1), rewind(scratch);
    EXPECT(!pthread_join(counting, &turns) && !pthread_join(sleeping, &interruption));
    EXPECT((long)turns == STEPS && !interruption && !pthread_mutex_unlock(&held));
    for (int index = 0; index < STEPS; index++) {
        EXPECT(read(ends[0], &value, 4) == 4 && value == index);
        EXPECT(pread(records, &value, 4, 4 + 4 * index) == 4 && value == index);
        EXPECT(fscanf(scratch, "%d", &value) == 1 && (is("volume") || filled[len / STEPS * index] == 2));
        drawn -= value;
    }
    eventfd_t events;
    EXPECT(pread(records, &value, 4, 0) == 4 && value == STEPS && !eventfd_read(event, &events));
    EXPECT(events == STEPS && signals == STEPS && *lazy == STEPS - 3 && *counter == STEPS && !drawn);
    EXPECT(fegetround() == FE_UPWARD && umask(0) == 027);
    long resident, shared;
    EXPECT(fscanf(fopen("/proc/self/statm", "r"), "%*d %ld %ld", &resident, &shared) == 2);
    EXPECT(!is("sparse") || (resident - shared) * getpagesize() < 200 << 20);
    fputs(getenv("NOTE") ?: "", fopen("end", "w"));
    if (!rank) printf("= total %ld\n", total);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
