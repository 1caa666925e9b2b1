// An OpenSHMEM program that takes its own checkpoints, with every kind of state and of pointer.
//
//   shmem_sums STEPS [undo | stray]
#include <shmem.h>

#include "shmem_deaths.h"

enum { SUMS = 5000 };

static int step;
static uint64_t *sums, tickets, check, checks[64];
static long lock, sync_array[SHMEM_COLLECT_SYNC_SIZE];
// Into the heap, at a block that the loop makes anew; into the program; and into private memory.
static struct node { uint64_t value; struct node *next; } *list;
static const char *parity = "even";
static uint64_t *counter = &tickets;
static char *scratch[2], *steps;
static FILE *out;

static void work(int me, int pes) {
    char *other = scratch[0];
    scratch[0] = scratch[1], scratch[1] = other;
    snprintf(scratch[0], 32, "%s %d", parity, step);
    parity = step % 2 ? "even" : "odd";
    for (int i = 0; i < SUMS; i++)
        shmem_atomic_add(&sums[(i * 7 + step) % SUMS], scratch[0][0] * (me + 1) + i, (me + i) % pes);

    // PE 0 has had the lock since before the checkpoint.
    if (me != 0) shmem_set_lock(&lock);
    may_die(me, "locked", step);
    shmem_p(counter, shmem_g(counter, 0) + 1, 0);
    shmem_clear_lock(&lock);

    struct node *node = shmem_malloc(sizeof *node + step % 5 * 1000);
    *node = (struct node){sums[step % SUMS], list};
    list = node;
    if (step % 3 == 2) {
        struct node *second = node->next;
        node->value += second->value, node->next = second->next;
        shmem_free(second);
    }
    if (me == 0) shmem_set_lock(&lock);
}

int main(int argc, char **argv) {
    const char *mode = argc > 2 ? argv[2] : "";
    shmem_init();
    int me = shmem_my_pe(), pes = shmem_n_pes();
    may_die(me, "start", 0);
    steps = argv[1], out = stdout, scratch[0] = malloc(32), scratch[1] = malloc(1 << 20);
    sums = shmem_calloc(SUMS, sizeof *sums);
    if (me == 0) shmem_set_lock(&lock);

    for (; step < atoi(steps); step++) {
        if (shmem_checkpoint_all() != 0) {
            int *lost, *status;
            size_t count;
            shmem_query_fault(&lost, &status, &count);
            shmem_restart_pes(lost, count);
            may_die(me, "failed", 0);
            shmem_restore_all();
            may_die(me, "restored", 0);
            CHECK(count == 0 || status[0] == SHMEM_FT_PE_LOST);
            fprintf(stderr, "PE %d is back at step %d without %d\n", me, step, count ? lost[0] : -1);
            free(lost);
            free(status);
        }
        if (!strcmp(mode, "undo")) {
            work(me, pes);
            shmem_restore_all();
        } else if (!strcmp(mode, "stray") && step == 1) {
            scratch[0] = malloc(64);
        }
        work(me, pes);
        may_die(me, "step", step);
        if (me == 0 && step % 4 == 0) fprintf(out, "= step %d is %s\n", step, parity);
    }

    for (int i = 0; i < SUMS; i++) check = check * 31 + sums[i];
    for (struct node *node = list; node; node = node->next) check = check * 31 + node->value + (uintptr_t)node;
    shmem_fcollect64(checks, &check, 1, 0, 0, pes, sync_array);
    for (int pe = 0; me == 0 && pe < pes; pe++) printf("= PE %d has %llx\n", pe, (unsigned long long)checks[pe]);
    CHECK(me != 0 || tickets == (uint64_t)step * pes);
    may_die(me, "end", 0);
    shmem_finalize();
    may_die(me, "finalized", 0);
    return 0;
}
