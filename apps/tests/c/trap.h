/* Does what the layer does not carry, and the host's MPI puts up with: a call from a thread that may make none. */
#include <mpi.h>
#include <pthread.h>

static inline void *ask_from_thread(void *flag) { return MPI_Comm_test_inter(MPI_COMM_WORLD, flag), flag; }

static inline void spring_trap(void) {
    pthread_t thread;
    int flag;
    pthread_create(&thread, NULL, ask_from_thread, &flag);
    pthread_join(thread, NULL);
}
