/* For programs that test the use of files. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "failed: %s\n", #holds), exit(9)))

/* The number that a file begins with, or `otherwise` if there is no such file. */
static inline long number_or(const char *path, long otherwise) {
    FILE *file = fopen(path, "r");
    if (file) CHECK(fscanf(file, "%ld", &otherwise) == 1), fclose(file);
    return otherwise;
}

/* With HALT set, says so and waits to be killed. */
static inline void halt_if_asked(void) {
    if (!getenv("HALT")) return;
    fputs("halted\n", stderr);
    for (;;) pause();
}
