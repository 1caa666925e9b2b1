// What a program's operators, error handlers and attribute functions may do. It runs on three ranks.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <string>

#include "expect.h"

static MPI_Comm copy;
static MPI_Group group;
static int rank, errors;

template <typename Call> static bool throws(Call call) {
    try {
        call();
    } catch (int) {
        return true;
    }
    return false;
}

static void asking(void *, void *result, int *, MPI_Datatype *) {
    int size, own;
    MPI_Comm_size(copy, &size);
    MPI_Group_rank(group, &own);
    EXPECT(size == 3 && own == rank);
    *static_cast<int *>(result) = size;
}

static void operators() {
    MPI_Op op;
    int value = 0;
    MPI_Op_create(asking, 1, &op);
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, op, copy);
    EXPECT(value == 3);
}

static void throwing(MPI_Comm *, int *code, ...) { throw *code; }
static void counting(MPI_Comm *, int *, ...) { errors++; }

static void exceptions() {
    MPI_Errhandler handler;
    MPI_Comm made;
    int key;
    MPI_Comm_create_errhandler(throwing, &handler);
    MPI_Comm_set_errhandler(copy, handler);
    EXPECT(throws([] { MPI_Send(&rank, 1, MPI_INT, 3, 0, copy); }));
    auto refusing = [](MPI_Comm, int, void *, void *, void *, int *) -> int { throw 1; };
    MPI_Comm_create_keyval(refusing, MPI_COMM_NULL_DELETE_FN, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_WORLD, key, nullptr);
    EXPECT(throws([&] { MPI_Comm_dup(MPI_COMM_WORLD, &made); }));
    MPI_Comm_delete_attr(MPI_COMM_WORLD, key);
    MPI_Comm_free_keyval(&key);
    MPI_Comm_dup(MPI_COMM_WORLD, &made);
}

// Each goes once to the handler of the call's own communicator. The others are fatal.
static void mistakes() {
    MPI_Errhandler handler;
    MPI_Datatype uncommitted;
    MPI_Comm made;
    double values[2] = {0, 0};
    int key, huge[2] = {1 << 16, 1 << 16};
    MPI_Comm_create_errhandler(counting, &handler);
    MPI_Comm_set_errhandler(copy, handler);
    EXPECT(class_of(MPI_Allreduce(MPI_IN_PLACE, values, 1, MPI_DOUBLE, MPI_BXOR, copy)) == MPI_ERR_OP);
    MPI_Type_contiguous(2, MPI_DOUBLE, &uncommitted);
    EXPECT(class_of(MPI_Send(values, 1, uncommitted, 0, 0, copy)) == MPI_ERR_TYPE);
    int counts[3] = {1, 0, 0}, starts[3] = {0, 0, 0};
    EXPECT(class_of(MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_INT, values, counts, starts, uncommitted, copy)) == MPI_ERR_TYPE);
    EXPECT(class_of(MPI_Cart_create(copy, 2, huge, huge, 0, &made)) == MPI_ERR_DIMS);
    auto failing = [](MPI_Comm, int, void *, void *, void *, int *) -> int { return MPI_ERR_OTHER; };
    MPI_Comm_create_keyval(failing, MPI_COMM_NULL_DELETE_FN, &key, nullptr);
    MPI_Comm_set_attr(copy, key, nullptr);
    EXPECT(MPI_Comm_dup(copy, &made) != MPI_SUCCESS && errors == 5);
}

// No collective can be left half done.
static void throwing_operator() {
    MPI_Op op;
    int value = 0;
    MPI_Op_create([](void *, void *, int *, MPI_Datatype *) { throw 1; }, 1, &op);
    throws([&] { MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, op, copy); });
    MPI_Abort(MPI_COMM_WORLD, 7);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_group(copy, &group);
    std::string name = argv[1];
    if (name == "operators") operators();
    if (name == "exceptions") exceptions();
    if (name == "mistakes") mistakes();
    if (name == "throwing_operator") throwing_operator();
    int ranks = 1;
    MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, copy);
    EXPECT(ranks == 3);
    MPI_Finalize();
}
