/* The place that this header had before OpenSHMEM 1.1. */
#include "../shmemx.h"
