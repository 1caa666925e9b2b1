/* MPI-IO. The program checks all that it reads, and leaves the same files under any MPI. Each of its steps
 * uses every kind of access, and DIE=RANK@STEP kills a rank once in the middle of one. */
#define _GNU_SOURCE
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "expect.h"
#include "first_time.h"

#define WORLD MPI_COMM_WORLD
#define OK(call) EXPECT((call) == MPI_SUCCESS)
enum { STEPS = 12, ROWS = 300, COLUMNS = 1100, RECORD = 3 };

static int rank, ranks, step, errors;

static int value(int row, int column) { return (step * ROWS + row) * COLUMNS + column; }

static int count_of(MPI_Status *status) {
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    return count;
}

static void settle(MPI_File file) {
    OK(MPI_File_sync(file));
    MPI_Barrier(WORLD);
    OK(MPI_File_sync(file));
}

/* Each rank has some columns of an array, with a border in memory. The next one reads them back. */
static void tiles(MPI_File file) {
    int width = COLUMNS / ranks, sizes[] = {ROWS, COLUMNS}, own[] = {ROWS, width}, padded[] = {ROWS + 2, width + 2};
    int(*cells)[width + 2] = calloc(ROWS + 2, sizeof *cells), next = (rank + 1) % ranks;
    MPI_Datatype tile, inner;
    MPI_Status status;
    MPI_Type_create_subarray(2, padded, own, (int[]){1, 1}, MPI_ORDER_C, MPI_INT, &inner), MPI_Type_commit(&inner);
    for (int reads = 0; reads < 2; reads++) {
        int first = (reads ? next : rank) * width;
        MPI_Type_create_subarray(2, sizes, own, (int[]){0, first}, MPI_ORDER_C, MPI_INT, &tile), MPI_Type_commit(&tile);
        OK(MPI_File_set_view(file, 16, MPI_INT, tile, "native", MPI_INFO_NULL));
        MPI_Type_free(&tile);
        if (reads) OK(MPI_File_read_all(file, cells, 1, inner, &status));
        for (int cell = 0; cell < ROWS * width; cell++) {
            int row = cell / width, column = cell % width, *at = &cells[row + 1][column + 1];
            if (reads) EXPECT(*at == value(row, first + column) && !cells[row + 1][0]);
            else *at = value(row, first + column);
        }
        if (!reads) OK(MPI_File_write_all(file, cells, 1, inner, &status));
        MPI_Offset position, byte;
        OK(MPI_File_get_position(file, &position));
        OK(MPI_File_get_byte_offset(file, width + 1, &byte));
        EXPECT(count_of(&status) == ROWS * width && position == ROWS * width && byte == 16 + 4 * (COLUMNS + first + 1));
        settle(file);
    }
    MPI_Type_free(&inner), free(cells);
}

/* Blocks of two by three are dealt out to the ranks, in a new file for each step. */
static void cyclic(void) {
    int sizes[] = {7, 11}, grid[] = {1, ranks}, own[77], all[78], count = 0;
    int kinds[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_CYCLIC};
    for (int cell = 0; cell < 77; cell++)
        if (cell / 7 / 3 % ranks == rank) own[count++] = value(0, cell);
    char name[32];
    MPI_Datatype dealt;
    MPI_File file;
    MPI_Status status;
    MPI_Request request;
    sprintf(name, "cyclic-%d", step);
    MPI_Type_create_darray(ranks, rank, 2, sizes, kinds, (int[]){2, 3}, grid, MPI_ORDER_FORTRAN, MPI_INT, &dealt);
    MPI_Type_commit(&dealt);
    int mode = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | (step % 3 ? 0 : MPI_MODE_DELETE_ON_CLOSE);
    OK(MPI_File_open(WORLD, name, mode, MPI_INFO_NULL, &file));
    OK(MPI_File_set_view(file, 0, MPI_INT, dealt, "native", MPI_INFO_NULL));
    if (step % 2) {
        OK(MPI_File_write_at_all_begin(file, 0, own, count, MPI_INT));
        OK(MPI_File_write_at_all_end(file, own, &status));
    } else {
        OK(MPI_File_iwrite_at_all(file, 0, own, count, MPI_INT, &request));
        OK(MPI_Wait(&request, &status));
    }
    settle(file);
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    OK(MPI_File_read_at(file, 0, all, 78, MPI_INT, &status));
    EXPECT(count_of(&status) == 77);
    for (int cell = 0; cell < 77; cell++) EXPECT(all[cell] == value(0, cell));
    MPI_Offset end;
    OK(MPI_File_seek(file, -2, MPI_SEEK_END));
    OK(MPI_File_get_position(file, &end));
    EXPECT(end == 75);
    OK(MPI_File_close(&file));
    MPI_Type_free(&dealt);
}

/* The first record is in the order of the ranks. The others are alike, so their order leaves no trace. */
static void records(MPI_File file) {
    int own[RECORD] = {step, rank, 7}, any[RECORD] = {step, -1, 7};
    MPI_Offset position;
    OK(MPI_File_write_ordered(file, own, RECORD, MPI_INT, MPI_STATUS_IGNORE));
    MPI_Barrier(WORLD);
    OK(MPI_File_write_shared(file, any, RECORD, MPI_INT, MPI_STATUS_IGNORE));
    MPI_Barrier(WORLD);
    OK(MPI_File_get_position_shared(file, &position));
    EXPECT(position == 2 * 4 * RECORD * ranks * (step + 1));
    MPI_Barrier(WORLD);
}

static void count_error(MPI_File *file, int *code, ...) { errors += file && class_of(*code) == MPI_ERR_READ_ONLY; }

static void mistakes(void) {
    MPI_File file;
    MPI_Errhandler handler;
    MPI_Offset size;
    unsigned char bytes[4];
    EXPECT(class_of(MPI_File_open(WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file)) == MPI_ERR_NO_SUCH_FILE);
    EXPECT(class_of(MPI_File_open(WORLD, "tiles", MPI_MODE_RDONLY | MPI_MODE_CREATE, MPI_INFO_NULL, &file)) == MPI_ERR_AMODE);
    int exclusive = MPI_MODE_WRONLY | MPI_MODE_CREATE | MPI_MODE_EXCL;
    EXPECT(class_of(MPI_File_open(WORLD, "tiles", exclusive, MPI_INFO_NULL, &file)) == MPI_ERR_FILE_EXISTS);
    OK(MPI_File_open(WORLD, "nfs:portable", exclusive, MPI_INFO_NULL, &file));
    OK(MPI_File_set_size(file, 10) || MPI_File_preallocate(file, 100) || MPI_File_preallocate(file, 50));
    OK(MPI_File_set_atomicity(file, 1));
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "external32", MPI_INFO_NULL));
    OK(MPI_File_write_at(file, rank, &(int){0x01020304}, 1, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_File_close(&file));
    OK(MPI_File_open(WORLD, "nfs:portable", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
    OK(MPI_File_read_at(file, 4 * rank, bytes, 4, MPI_BYTE, MPI_STATUS_IGNORE));
    OK(MPI_File_get_size(file, &size));
    EXPECT(!memcmp(bytes, "\1\2\3\4", 4) && size == 100);
    MPI_File_create_errhandler(count_error, &handler), MPI_File_set_errhandler(file, handler), MPI_Errhandler_free(&handler);
    EXPECT(MPI_File_write(file, bytes, 4, MPI_BYTE, MPI_STATUS_IGNORE) && errors == 1);
    OK(MPI_File_close(&file));
}

int main(int argc, char **argv) {
    int victim = -1, fatal = -1, mode = MPI_MODE_CREATE | MPI_MODE_RDWR;
    MPI_File array, log, own;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &ranks);
    if (getenv("DIE")) sscanf(getenv("DIE"), "%d@%d", &victim, &fatal);
    int is_alone = argc > 1 && !strcmp(argv[1], "alone");
    char name[32];
    sprintf(name, "own-%d", rank);
    OK(MPI_File_open(MPI_COMM_SELF, name, mode, MPI_INFO_NULL, &own));
    if (!is_alone) OK(MPI_File_open(WORLD, "tiles", mode, MPI_INFO_NULL, &array));
    if (!is_alone) OK(MPI_File_open(WORLD, "log", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &log));
    for (; step < STEPS; step++) {
        int holds = getenv("HOLD") && atoi(getenv("HOLD")) == step;
        while (MPI_Allreduce(MPI_IN_PLACE, &holds, 1, MPI_INT, MPI_MIN, WORLD), holds) usleep(5000), holds = !!getenv("HOLD");
        OK(MPI_File_write_shared(own, &step, 1, MPI_INT, MPI_STATUS_IGNORE));
        if (!is_alone) tiles(array);
        /* No image can come between this write and the kill. The view is of the next rank's tile. */
        int same = value(0, (rank + 1) % ranks * (COLUMNS / ranks));
        if (!is_alone) OK(MPI_File_write_at(array, 0, &same, 1, MPI_INT, MPI_STATUS_IGNORE));
        if (rank == victim && step == fatal && first_time("die")) raise(SIGKILL);
        if (!is_alone) cyclic(), records(log);
        usleep(10000);
    }
    if (!is_alone) OK(MPI_File_close(&array) || MPI_File_close(&log));
    OK(MPI_File_close(&own));
    if (argc > 1 && !strcmp(argv[1], "mistakes")) mistakes();
    return MPI_Finalize();
}
