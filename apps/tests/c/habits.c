/* Things that programs do with files. The first argument names one, and it may take more.
 *
 * -DMARKED marks the loop, and -DINIT_MPI also starts with ftcore_init_mpi. With DIE=RANK@STEP that
 * rank kills itself there, once. With HOLD=STEP, rank 0 waits there for the test's file `go`. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <mpi.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>

#if defined MARKED || defined INIT_MPI
#include <ftcore.h>
#else
#define ftcore_protect(...)
#define ftcore_mark()
#endif

#include "file_checks.h"
#include "first_time.h"

enum { STEPS = 30, SETUP = -1 };

static int rank, step = SETUP;
static long result, *shared;
static char **words, block[2 << 20];
static FILE *log_file;

static const char *named(const char *format, long number) {
    static char path[256];
    snprintf(path, sizeof path, format, number);
    return path;
}

static void put(const char *path, const char *mode, long number) {
    FILE *file = fopen(path, mode);
    CHECK(file && fprintf(file, "%ld\n", number) > 0 && fclose(file) == 0);
}

static void put_block(const char *path) {
    FILE *file = fopen(path, "w");
    memset(block, 'a' + step, sizeof block);
    CHECK(file && fwrite(block, sizeof block, 1, file) == 1 && fclose(file) == 0);
}

static long sum_of(const char *path) {
    long sum = 0, number;
    FILE *file = fopen(path, "r");
    while (file && fscanf(file, "%ld", &number) == 1) sum += number;
    CHECK(!file || fclose(file) == 0);
    return sum;
}

/* A log that stays open, and a new file in each step. */
static void frames(void) {
    if (step == SETUP) log_file = fopen("log", "w"), result = number_or("input", 0);
    else if (step < STEPS) fprintf(log_file, "%d\n", step), put(named("frame-%ld", step), "w", step);
}

/* Adds a line with the third argument to the file that the second names. */
static void lines(void) {
    if (step != SETUP && step < STEPS) put(words[2], "a", atoi(words[3]));
}

static void restart_file(void) {
    if (step != SETUP) put("state.new", "w", step), CHECK(rename("state.new", "state") == 0);
}

/* A name that is no UTF-8, a raw system call, vectors, a directory of the C library's making, and two children. */
static void odd_ways(void) {
    if (step == SETUP) CHECK(mkdtemp((char[]){"work-XXXXXX"}));
    if (step == SETUP || step == STEPS) return;
    put("caf\xe9", "a", step);
    long file = syscall(SYS_openat, AT_FDCWD, "raw", O_WRONLY | O_CREAT | O_APPEND, 0600);
    CHECK(syscall(SYS_write, file, "1\n", 2) == 2 && close(file) == 0);
    int ends[2], vectored = open("vectored", O_WRONLY | O_CREAT | O_APPEND, 0600);
    struct iovec parts[] = {{"1", 1}, {"\n", 1}};
    CHECK(writev(vectored, parts, 2) == 2 && close(vectored) == 0 && socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    CHECK(writev(ends[0], &(struct iovec){"", 0}, 1) == 0 && writev(ends[0], parts, 2) == 2);
    CHECK(read(ends[1], block, 9) == 2 && close(ends[0]) == 0 && close(ends[1]) == 0);
    CHECK(system("echo 1 >>by-shell") == 0);
    FILE *pipe = popen("cat >>by-pipe", "w");
    CHECK(pipe && fputs("1\n", pipe) >= 0 && pclose(pipe) == 0);
}

/* Takes the first free number, for a directory by asking and for a file by listing. */
static void numbered(void) {
    if (step != SETUP) return (void)fprintf(log_file, "%d\n", step);
    long number = 0;
    glob_t found = {0};
    while (fstatat(AT_FDCWD, named("run-%ld", number), &(struct stat){0}, 0) == 0) number++;
    CHECK(mkdir(named("run-%ld", number), 0700) == 0);
    CHECK(statfs(named("run-%ld", number), &(struct statfs){0}) == 0 && statfs("out-0", &(struct statfs){0}) != 0);
    glob("out-*", 0, NULL, &found);
    log_file = fopen(named("out-%ld", found.gl_pathc), "w");
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

/* The set-up clears away the output of an earlier run. */
static void clears(void) {
    if (step != SETUP) return put(named("out/deep/%ld", step), "wx", step);
    CHECK(nftw("out", remove_one, 8, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT);
    CHECK(mkdir("out", 0700) == 0 && mkdir("out/deep", 0700) == 0);
}

/* Keeps only its last two dumps, and lists nothing else. */
static void prunes(void) {
    if (step == SETUP) return;
    glob_t found = {0};
    put_block(named("dump-%ld", step));
    CHECK(step < 2 || remove(named("dump-%ld", step - 2)) == 0);
    CHECK(glob("*", GLOB_PERIOD, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++) result += !strncmp(found.gl_pathv[i], ".ft", 3);
}

/* One name is a file's, which is overwritten and removed, and then a directory's. */
static void reuses_a_name(void) {
    if (step == 1 || step == 11) put("name", "w", step);
    if (step == 12) CHECK(unlink("name") == 0 && mkdir("name", 0700) == 0), put("name/file", "w", step);
}

static void dumps(void) {
    if (step != SETUP) put_block(named("dump-%ld", step));
}

/* Adds to one number in the middle of the file `long`. */
static void one_block(void) {
    if (step == SETUP || step == STEPS) return;
    int file = open("long", O_RDWR);
    off_t middle = lseek(file, 0, SEEK_END) / 2;
    CHECK(pread(file, &result, sizeof result, middle) > 0);
    result += step;
    CHECK(pwrite(file, &result, sizeof result, middle) > 0 && close(file) == 0);
}

/* Keeps its sum in shared memory, which the second argument names or numbers. */
static void in_shared_memory(void) {
    static int segment;
    if (step == SETUP && words[2][0] == '/') {
        int file = shm_open(words[2], O_RDWR | O_CREAT, 0600);
        CHECK(ftruncate(file, sizeof *shared) == 0);
        shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    } else if (step == SETUP) {
        shared = shmat(segment = shmget(atoi(words[2]), sizeof *shared, IPC_CREAT | 0600), NULL, 0);
    } else if (step < STEPS) {
        *shared += step;
    } else {
        result = *shared;
        CHECK(words[2][0] == '/' ? shm_unlink(words[2]) == 0 : shmctl(segment, IPC_RMID, NULL) == 0);
    }
}

/* Collects numbers in the file that the second argument names, and adds them up at the end. */
static void scratch(void) {
    if (step == STEPS) result = sum_of(words[2]), CHECK(unlink(words[2]) == 0);
    else if (step != SETUP) put(words[2], "a", step);
}

static void tick(int signal) { (void)signal; }

/* No call on a file is interrupted by a fast timer, and a read that waits still is. */
static void under_a_timer(void) {
    int ends[2];
    struct sigaction action = {.sa_handler = tick}, found;
    if (step != 0) return;
    CHECK(sigaction(SIGALRM, &action, NULL) == 0 && sigaction(SIGALRM, NULL, &found) == 0);
    CHECK(found.sa_handler == tick && !(found.sa_flags & (SA_RESTART | SA_SIGINFO)));
    timer_t timer;
    struct sigevent to_this_thread = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM};
    to_this_thread._sigev_un._tid = syscall(SYS_gettid);
    CHECK(pipe(ends) == 0 && timer_create(CLOCK_MONOTONIC, &to_this_thread, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){{0, 1000000}, {0, 1000000}}, NULL) == 0);
    for (int i = 0; i < 10000; i++) {
        int file = open("timed", O_WRONLY | O_CREAT, 0600);
        result += file < 0 || pwrite(file, block, 512, 0) < 0 || access("timed", F_OK) || close(file);
        result += write(ends[1], block, 1) != 1 || read(ends[0], block, 1) != 1;
    }
    CHECK(read(ends[0], block, 1) == -1 && errno == EINTR && timer_delete(timer) == 0);
}

/* The rest are for all ranks. */

/* Counts under a lock, and empties the file meanwhile. */
static void all_lock(void) {
    char text[24] = "";
    if (step == STEPS) result = rank ? 0 : number_or("count", 0);
    if (step < 0 || step >= 3) return;
    int file = open("count", O_RDWR | O_CREAT, 0600);
    CHECK(lockf(file, F_LOCK, 0) == 0 && read(file, text, sizeof text - 1) >= 0 && ftruncate(file, 0) == 0);
    usleep(5000);
    CHECK(pwrite(file, text, sprintf(text, "%d\n", atoi(text) + 1), 0) > 0 && close(file) == 0);
}

/* Each adds to a number of its own in a segment of rank 0's, whose id comes in a message. */
static void all_attach(void) {
    if (step == SETUP) {
        int segment = rank ? 0 : shmget(IPC_PRIVATE, 2 * sizeof *shared, 0600);
        MPI_Bcast(&segment, 1, MPI_INT, 0, MPI_COMM_WORLD);
        CHECK((shared = shmat(segment, NULL, 0)) != (void *)-1);
        MPI_Barrier(MPI_COMM_WORLD);
        CHECK(rank || shmctl(segment, IPC_RMID, NULL) == 0);
    } else if (step < STEPS) {
        result = shared[rank] += step;
    }
}

/* Each asks for a file, which rank 0 then makes. */
static void all_ask(void) {
    if (step == 0) result = access("begun", F_OK) != 0;
    if (step == 1 && rank == 0) put("begun", "w", 1);
}

/* Rank 1 adds up the lengths of a file that rank 0 adds to. */
static void all_measure(void) {
    struct stat status;
    if (step == SETUP || step == STEPS) return;
    if (rank == 0) put("growing", "a", 7);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) CHECK(stat("growing", &status) == 0), result += status.st_size;
}

/* Rank 0 prepares a directory and a mesh in the set-up, which all read and rank 0 later replaces. */
static void all_read_a_mesh(void) {
    static long mesh;
    if (step == SETUP) {
        if (rank == 0) CHECK(mkdir("case", 0700) == 0), put("case/mesh", "w", 5);
        MPI_Barrier(MPI_COMM_WORLD);
        mesh = number_or("case/mesh", 0), put(named("case/part-%ld", rank), "w", mesh);
    } else if (step < STEPS) {
        if (rank == 0 && step == 3) put("case/mesh", "w", 9);
        result += mesh;
    }
}

/* One file through MPI-IO, opened in the set-up, with a header and a record for each rank and step. */
static void all_write_one_file(void) {
    static MPI_File file;
    int record = 100 * step + rank, ranks;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (step == SETUP) CHECK(MPI_File_open(MPI_COMM_WORLD, "history", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file) == 0);
    if (rank == 0) CHECK(MPI_File_write_at(file, 0, &step, 1, MPI_INT, MPI_STATUS_IGNORE) == 0);
    if (step == STEPS) CHECK(MPI_File_close(&file) == 0);
    else if (step != SETUP)
        CHECK(MPI_File_write_at_all(file, 4 + 4 * (step * ranks + rank), &record, 1, MPI_INT, MPI_STATUS_IGNORE) == 0);
}

#define HABIT(name) {#name, name}
static const struct {
    const char *name;
    void (*act)(void);
} HABITS[] = {
    HABIT(frames), HABIT(lines), HABIT(restart_file), HABIT(odd_ways), HABIT(numbered), HABIT(clears),
    HABIT(prunes), HABIT(dumps), HABIT(one_block), HABIT(in_shared_memory), HABIT(scratch),
    HABIT(under_a_timer), HABIT(all_lock), HABIT(all_ask), HABIT(all_measure), HABIT(all_read_a_mesh),
    HABIT(all_write_one_file), HABIT(all_attach), HABIT(reuses_a_name),
};

static void act(void) {
    for (size_t i = 0; i < sizeof HABITS / sizeof *HABITS; i++)
        if (!strcmp(words[1], HABITS[i].name) && (rank == 0 || !strncmp(words[1], "all_", 4))) HABITS[i].act();
    MPI_Barrier(MPI_COMM_WORLD);
}

static void die_or_hold(void) {
    char path[512], moment[32];
    snprintf(moment, sizeof moment, "%d@%d", rank, step);
    const char *death = getenv("DIE"), *hold = getenv("HOLD");
    if (death && !strcmp(death, moment) && first_time("death")) raise(SIGKILL);
    if (!hold || rank != 0 || atoi(hold) != step || (getenv("HOLD_AFTER_DEATH") && access(token("death"), F_OK))) return;
    fputs("held\n", stderr);
    snprintf(path, sizeof path, "%s/go", getenv("TEST_DIRECTORY"));
    while (access(path, F_OK)) usleep(2000);
}

int main(int argc, char **argv) {
    long total = 0;
    CHECK(argc > 1);
    words = argv;
#ifdef INIT_MPI
    ftcore_init_mpi();
#else
    MPI_Init(&argc, &argv);
#endif
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    act();
    step = 0;
    ftcore_protect("step", &step, sizeof step);
    ftcore_protect("result", &result, sizeof result);
    for (; step < STEPS; step++) {
        ftcore_mark();
        die_or_hold();
        act();
    }
    act();
    MPI_Reduce(&result, &total, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("= %ld\n", total);
#ifdef INIT_MPI
    return ftcore_finalize();
#else
    return MPI_Finalize();
#endif
}
