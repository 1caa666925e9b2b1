// Rank 1 dies on a host whose clocks are a day off, and its replacement waits until moments.
// With LIBRARY, this is the clock of that host.
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifdef LIBRARY
// What is added to this thread's next reading.
thread_local long days;

extern "C" int clock_gettime(clockid_t clock, timespec *time) noexcept {
    int code = syscall(SYS_clock_gettime, clock, time);
    time->tv_sec += days * 86400;
    days = 0;
    return code;
}
#else
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <semaphore.h>
#include <sys/timerfd.h>

#include <condition_variable>
#include <csignal>
#include <future>

#include "expect.h"
#include "first_time.h"

extern thread_local long days;
using namespace std::chrono_literals;

// No log sees this clock.
static double seconds() {
    timespec now;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static timespec soon(clockid_t clock) {
    timespec moment;
    clock_gettime(clock, &moment);
    if ((moment.tv_nsec += 20000000) >= 1000000000) moment.tv_sec++, moment.tv_nsec -= 1000000000;
    return moment;
}

// One that lasts too long meets the alarm.
#define LASTS(wait)                          \
    do {                                     \
        double start = seconds();            \
        wait;                                \
        EXPECT(seconds() - start > 0.019);   \
    } while (0)

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    bool dies = rank == 1 && first_time("death");
    double start = seconds();
    days = dies ? 1 : 0;
    double before = MPI_Wtime();
    days = dies ? -1 : 0;
    timespec moment = soon(CLOCK_REALTIME);
    MPI_Barrier(MPI_COMM_WORLD);
    if (dies) raise(SIGKILL);
    alarm(20);

    sem_t semaphore;
    sem_init(&semaphore, 0, 0);
    sem_timedwait(&semaphore, &moment);
    EXPECT(seconds() - start > 0.019);
    LASTS(moment = soon(CLOCK_MONOTONIC); clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &moment, nullptr));
    LASTS(moment = soon(CLOCK_MONOTONIC); sem_clockwait(&semaphore, CLOCK_MONOTONIC, &moment));

    std::mutex mutex;
    std::unique_lock<std::mutex> lock(mutex);
    LASTS(std::condition_variable().wait_for(lock, 20ms, [] { return false; }));
    LASTS(std::promise<void> promise; promise.get_future().wait_for(20ms));

    pthread_condattr_t attributes;
    pthread_cond_t condition;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&condition, &attributes);
    LASTS(moment = soon(CLOCK_MONOTONIC); while (!pthread_cond_timedwait(&condition, mutex.native_handle(), &moment)));

    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    itimerspec setting = {};
    long count;
    LASTS(setting.it_value = soon(CLOCK_MONOTONIC); timerfd_settime(timer, TFD_TIMER_ABSTIME, &setting, nullptr);
          EXPECT(read(timer, &count, sizeof count) > 0));

    alarm(0);
    MPI_Finalize();
    timespec end = soon(CLOCK_MONOTONIC);
    return end.tv_sec + end.tv_nsec * 1e-9 < before;
}
#endif
