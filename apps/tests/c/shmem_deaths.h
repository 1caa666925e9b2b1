// Lets a test have a PE killed at a place in its program.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// Kills this process if DEATHS has " PE@PLACE ", once a job. A named pipe is the token, since the
// program's files are put back after a failure.
static void may_die(int pe, const char *place, int number) {
    const char *deaths = getenv("DEATHS");
    char word[64], path[4096];
    snprintf(word, sizeof word, " %d@%s%d ", pe, place, number);
    if (!deaths || !strstr(deaths, word)) return;
    snprintf(path, sizeof path, "%s/%s", getenv("TEST_DIRECTORY"), word);
    if (mkfifo(path, 0600) == 0) raise(SIGKILL);
}

#define CHECK(holds) \
    ((holds) ? (void)0 : (fprintf(stderr, "line %d: not %s\n", __LINE__, #holds), shmem_global_exit(9)))
