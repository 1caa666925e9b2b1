/* Groups, and what a job of three ranks says of itself. */
#include <stdlib.h>
#include <string.h>

#include "expect.h"

static MPI_Group world;
static int rank;

/* Whether the group has these ranks of the world, as digits. */
static int has(MPI_Group group, const char *digits) {
    int size, own, positions[] = {0, 1, 2}, ranks[3];
    char found[4] = {0};
    MPI_Group_size(group, &size);
    MPI_Group_rank(group, &own);
    MPI_Group_translate_ranks(group, size, positions, world, ranks);
    for (int i = 0; i < size; i++) found[i] = (char)('0' + ranks[i]);
    const char *at = strchr(digits, '0' + rank);
    return !strcmp(found, digits) && own == (at ? at - digits : MPI_UNDEFINED);
}

static int compared(MPI_Group a, MPI_Group b) {
    int result;
    MPI_Group_compare(a, b, &result);
    return result;
}

static int attribute(MPI_Comm comm, int key) {
    int *value, is_set;
    MPI_Comm_get_attr(comm, key, &value, &is_set);
    return is_set ? *value : -1;
}

int main(int argc, char **argv) {
    unsetenv("OMPI_UNIVERSE_SIZE");
    if (argc > 1) setenv("OMPI_UNIVERSE_SIZE", "17", 1), setenv("FTCORE_APPNUM", "2", 1);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_group(MPI_COMM_WORLD, &world);

    MPI_Group ends, tail, made;
    MPI_Group_incl(world, 2, (int[]){2, 0}, &ends);
    MPI_Group_excl(world, 1, (int[]){0}, &tail);
    EXPECT(has(world, "012") && has(ends, "20") && has(tail, "12") && has(MPI_GROUP_EMPTY, ""));
    EXPECT(has(MPI_Group_f2c(MPI_Group_c2f(ends)), "20"));
    MPI_Group_union(ends, tail, &made);
    EXPECT(has(made, "201") && compared(made, world) == MPI_SIMILAR);
    MPI_Group_intersection(world, ends, &made);
    EXPECT(has(made, "02") && compared(made, tail) == MPI_UNEQUAL);
    MPI_Group_difference(world, ends, &made);
    EXPECT(has(made, "1"));
    MPI_Group_range_incl(world, 2, (int[][3]){{2, 0, -2}, {1, 2, 5}}, &made);
    EXPECT(has(made, "201"));
    MPI_Group_range_excl(world, 1, (int[][3]){{0, 0, 1}}, &made);
    EXPECT(compared(made, tail) == MPI_IDENT);
    MPI_Group_free(&made);
    EXPECT(made == MPI_GROUP_NULL && has(tail, "12"));
    MPI_Group_difference(ends, world, &made);
    EXPECT(made == MPI_GROUP_EMPTY);
    MPI_Group_free(&made);
    int found[3];
    MPI_Group_translate_ranks(world, 3, (int[]){1, MPI_PROC_NULL, 0}, ends, found);
    EXPECT(found[0] == MPI_UNDEFINED && found[1] == MPI_PROC_NULL && found[2] == 1);

    MPI_Comm comm;
    MPI_Comm_create(MPI_COMM_WORLD, ends, &comm);
    EXPECT((comm == MPI_COMM_NULL) == (rank == 1));
    if (rank != 1) {
        MPI_Comm_group(comm, &made);
        MPI_Comm_free(&comm);
        EXPECT(has(made, "20"));
    }

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    EXPECT(attribute(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE) == (argc > 1 ? 17 : 3));
    EXPECT(attribute(comm, MPI_APPNUM) == (argc > 1 ? 2 : 0));
    int tag = attribute(comm, MPI_TAG_UB), is_set;
    MPI_Status status;
    MPI_Sendrecv_replace(found, 1, MPI_INT, (rank + 1) % 3, tag, (rank + 2) % 3, MPI_ANY_TAG, comm, &status);
    EXPECT(tag >= 32767 && status.MPI_TAG == tag);
    char text[MPI_MAX_OBJECT_NAME];
    MPI_Info_get(MPI_INFO_ENV, "maxprocs", 8, text, &is_set);
    EXPECT(!is_set || !strcmp(text, "3"));
    MPI_Comm_get_name(MPI_COMM_WORLD, text, &is_set);
    EXPECT(!strcmp(text, "MPI_COMM_WORLD"));

    /* A spare's process is no member. */
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    EXPECT(class_of(MPI_Group_incl(world, 1, (int[]){3}, &made)) == MPI_ERR_RANK);
    EXPECT(class_of(MPI_Group_excl(world, 2, (int[]){1, 1}, &made)) == MPI_ERR_RANK);
    EXPECT(class_of(MPI_Group_range_incl(world, 1, (int[][3]){{0, 2, 0}}, &made)) == MPI_ERR_ARG);
    EXPECT(class_of(MPI_Group_size(MPI_GROUP_NULL, found)) == MPI_ERR_GROUP);
    MPI_Finalize();
}
