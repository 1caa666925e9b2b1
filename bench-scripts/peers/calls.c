/* Times the common MPI calls between two ranks. Each line is a JSON array: a name, bytes, and microseconds a call.
 *
 *   calls GROUP BYTES...     GROUP is "messages" or "windows"
 *
 * A figure is the best of several batches, since the time between two cores jumps now and then. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCHES = 5, BYTES_A_BATCH = 48 << 20, MOST_CALLS = 20000 };

static int rank, peer;
static char *out, *in;
static MPI_Win window;

static void ping_pong(int bytes) {
    if (rank == 0) MPI_Send(out, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    MPI_Recv(in, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(out, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
}

static void exchange(int bytes) {
    MPI_Request requests[2];
    MPI_Irecv(in, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(out, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void allreduce(int bytes) { MPI_Allreduce(out, in, bytes / 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }

static void alltoall(int bytes) { MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, MPI_COMM_WORLD); }

static void barrier(int bytes) { (void)bytes, MPI_Barrier(MPI_COMM_WORLD); }

static void put(int bytes) {
    MPI_Put(out, bytes, MPI_BYTE, peer, 0, bytes, MPI_BYTE, window);
    MPI_Win_flush(peer, window);
}

static void get(int bytes) {
    MPI_Get(in, bytes, MPI_BYTE, peer, 0, bytes, MPI_BYTE, window);
    MPI_Win_flush(peer, window);
}

static void fetch_and_add(int bytes) {
    (void)bytes, MPI_Fetch_and_op(out, in, MPI_LONG, peer, 0, MPI_SUM, window);
    MPI_Win_flush(peer, window);
}

static void measure(const char *name, void (*call)(int), int bytes) {
    int calls = bytes > BYTES_A_BATCH / MOST_CALLS ? BYTES_A_BATCH / bytes + 1 : MOST_CALLS;
    double best = 1e9;
    for (int batch = 0; batch < BATCHES; batch++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        for (int made = 0; made < calls; made++) call(bytes);
        MPI_Barrier(MPI_COMM_WORLD);
        double taken = (MPI_Wtime() - start) / calls * 1e6;
        best = taken < best ? taken : best;
    }
    if (rank == 0) printf("[\"%s\", %d, %g]\n", name, bytes, best);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    peer = !rank;
    for (int argument = 2; argument < argc; argument++) {
        int bytes = atoi(argv[argument]);
        out = memset(malloc(2 * bytes), 0x3f, 2 * bytes), in = memset(malloc(2 * bytes), 0x3f, 2 * bytes);
        if (!strcmp(argv[1], "messages")) {
            if (bytes == 8) measure("Barrier", barrier, 0);
            measure("Ping-pong", ping_pong, bytes);
            measure("Exchange", exchange, bytes);
            measure("Allreduce", allreduce, bytes);
            measure("Alltoall", alltoall, bytes);
        } else {
            void *base;
            MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
            MPI_Win_lock_all(0, window);
            measure("Put and flush", put, bytes);
            measure("Get and flush", get, bytes);
            if (bytes == 8) measure("Fetch-and-add and flush", fetch_and_add, bytes);
            MPI_Win_unlock_all(window);
            MPI_Win_free(&window);
        }
        free(out), free(in);
    }
    MPI_Finalize();
}
