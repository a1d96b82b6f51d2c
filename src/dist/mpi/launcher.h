/* Whether a launcher started this process. Asking MPI would mean starting it, which is slow. */
#ifndef SAETAPE_DIST_MPI_LAUNCHER_H
#define SAETAPE_DIST_MPI_LAUNCHER_H

#include <stdlib.h>

/* How many processes an MPI launcher started, or 0 if none did. Slurm and other PMI launchers also
   start lone processes, which then need no MPI: starting one that does not suit them would fail. */
static inline long launched_processes(void) {
    const char *of_open_mpi = getenv("OMPI_COMM_WORLD_SIZE"), *of_other = getenv("PMI_SIZE");
    if (of_open_mpi) return strtol(of_open_mpi, NULL, 10);
    if (!of_other && getenv("PMIX_RANK")) {
        of_other = getenv("SLURM_STEP_NUM_TASKS");
        if (!of_other) return 1; /* or more: MPI will tell */
    }
    long count = of_other ? strtol(of_other, NULL, 10) : 0;
    return count > 1 ? count : 0;
}

#endif
