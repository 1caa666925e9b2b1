/* A program that depends on how it is started. Its first argument says in which way. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, ranks;
static volatile sig_atomic_t caught;

static void catch(int number) { caught = number; }

static int sum(int own) {
    int all;
    MPI_Allreduce(&own, &all, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return all;
}

static int exists(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("TEST_DIRECTORY"), name);
    return access(path, F_OK) == 0;
}

/* What the process has been given, and what MPI's start has made of it. */
static void describe(void) {
    char name[32];
    snprintf(name, sizeof name, "description.%d", rank);
    FILE *out = fopen(name, "w");
    sigset_t blocked;
    cpu_set_t cores;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    sched_getaffinity(0, sizeof cores, &cores);
    fprintf(out, "rank %d of %d, leads its group: %d\ncores", rank, ranks, getpgrp() == getpid());
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &cores)) fprintf(out, " %d", core);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        int is_crash = number == SIGSEGV || number == SIGBUS || number == SIGILL ||
                       number == SIGFPE || number == SIGABRT;
        /* MPICH has its own use for SIGUSR1, and UCX for SIGHUP, if they have peers. */
#ifdef MPICH
        is_crash |= number == SIGUSR1 || number == SIGHUP;
#endif
        sigaction(number, NULL, &action);
        if (!is_crash)
            fprintf(out, "\nsignal %d: %s%s", number,
                    action.sa_handler == SIG_DFL ? "default" : action.sa_handler == SIG_IGN ? "ignored" : "handled",
                    sigismember(&blocked, number) ? ", blocked" : "");
    }
    fclose(out);
}

/* Prints what all ranks have added up, after a while. */
static void work(int share) {
    int total = 0;
    for (int round = 0; round < 20; round++) usleep(20000), total += sum(share);
    printf("rank %d: %d\n", rank, total);
}

/* Takes so many steps of a ring with messages of many fragments, and prints a sum of them all. */
static void ring(int steps) {
    enum { WORDS = 40000 };
    static unsigned words[WORDS];
    for (int i = 0; i < WORDS; i++) words[i] = rank + i;
    for (int step = 0; step < steps; step++) {
        int count = step % 8 ? 3 : WORDS;
        MPI_Sendrecv_replace(words, count, MPI_UNSIGNED, (rank + 1) % ranks, 0,
                             (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++) words[i] = words[i] * 31 + rank + step;
        /* The test's kills hold the job up, and a replay does not wait again. */
        char name[32];
        snprintf(name, sizeof name, "past-%d", step);
        while (step % 10 == 9 && getenv("HOLDS") && !exists(name)) usleep(2000);
    }
    int all = sum((words[0] + words[WORDS - 1]) % 100000);
    if (rank == 0) printf("ring %d\n", all);
}

/* Keeps a restart file of its own, and saves it at once when it is told to end. */
static void restartable(void) {
    int step = 0;
    FILE *file = fopen("state", "r");
    if (file && (fscanf(file, "%d", &step) != 1 || fclose(file))) exit(9);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("began at %d\n", step), fflush(stdout);
    for (int done = 0; !done; done = sum(caught || exists("go"))) {
        usleep(10000);
        if (rank == 0) {
            file = fopen("state.new", "w");
            fprintf(file, "%d\n", ++step);
            fclose(file);
            rename("state.new", "state");
        }
    }
}

static void finalize_late(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}

int main(int count, char **words) {
    const char *how = words[1];
    int number = count > 2 ? atoi(words[2]) : 0;
#define IS(name) (strcmp(how, name) == 0)
    FILE *report = IS("report") ? fopen("/dev/stdout", "a") : stdout;
    if (IS("atexit")) atexit(finalize_late);
    if (IS("slow")) sleep(number);
    if (IS("dlsym")) {
        /* It takes every call from the library's own handle, as a language's binding does. */
        Dl_info library;
        dladdr((void *)MPI_Get_version, &library);
        void *mpi = dlopen(library.dli_fname, RTLD_NOW);
        ((int (*)(int *, char ***))dlsym(mpi, "MPI_Init"))(NULL, NULL);
        ((int (*)(MPI_Comm, int *))dlsym(mpi, "MPI_Comm_size"))(MPI_COMM_WORLD, &ranks);
        printf("%d ranks\n", ranks);
        return ((int (*)(void))dlsym(mpi, "MPI_Finalize"))();
    }
    if (IS("signal") || IS("restart")) signal(number, catch);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (IS("describe")) describe();
    if (IS("work") || IS("report")) work(number);
    if (IS("ring")) ring(number);
    if (IS("restart")) restartable();
    if (IS("signal")) {
        while (!sum(caught != 0)) usleep(10000);
        /* It takes its time. */
        usleep(300000);
        if (rank == 0) close(creat("saved", 0644));
    }
    if (IS("deadlock")) {
        work(0);
        if (rank != 1) MPI_Barrier(MPI_COMM_WORLD);
    }
    if (IS("parent") && rank == 0 && !exists("go")) {
        if (system("sleep 100 & wait") != 0) return 9;
    }
    if (rank == 0) fprintf(report, "the end\n");
    fflush(report);
    if (IS("atexit")) return 0;
    if (IS("abort")) MPI_Barrier(MPI_COMM_WORLD), MPI_Abort(MPI_COMM_WORLD, number);
    if (IS("leave") && rank == 1) return 0;
    MPI_Finalize();
    if (IS("pthread_exit")) pthread_exit(NULL);
    if (IS("exec") && rank == 0) execlp("echo", "echo", "after", (char *)NULL);
    return IS("status") ? number : 0;
}
