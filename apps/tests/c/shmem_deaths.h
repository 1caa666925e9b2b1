// Lets a test have a PE killed at a place in its program.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "first_time.h"

// Kills this process if DEATHS has " PE@PLACE ", once a job.
static void may_die(int pe, const char *place, int number) {
    const char *deaths = getenv("DEATHS");
    char word[64];
    snprintf(word, sizeof word, " %d@%s%d ", pe, place, number);
    if (deaths && strstr(deaths, word) && first_time(word)) raise(SIGKILL);
}

#define CHECK(holds) \
    ((holds) ? (void)0 : (fprintf(stderr, "line %d: not %s\n", __LINE__, #holds), shmem_global_exit(9)))
