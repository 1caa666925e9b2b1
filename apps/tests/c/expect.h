/* For programs that check themselves. */
#include <mpi.h>
#include <stdio.h>

#define EXPECT(condition)                                              \
    do {                                                               \
        if (!(condition)) {                                            \
            fprintf(stderr, "line %d: not %s\n", __LINE__, #condition); \
            MPI_Abort(MPI_COMM_WORLD, 9);                              \
        }                                                              \
    } while (0)

static inline int class_of(int code) {
    MPI_Error_class(code, &code);
    return code;
}
