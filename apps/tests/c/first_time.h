/* Lets a program do something once in a job, however often it goes back. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

/* The job's own directory is not watched, so what is made there is not undone. */
static inline const char *token(const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/once-%s", getenv("FTCORE_JOB"), name);
    return path;
}

static inline int first_time(const char *name) { return mkdir(token(name), 0700) == 0; }
