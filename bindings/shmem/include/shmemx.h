/* OpenSHMEM requires this header, for extensions. The calls for fault tolerance are in shmem.h. */
#include "shmem.h"
