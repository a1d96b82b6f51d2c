/* The launcher, for tests that may run as root, on fewer cores than ranks, and with no network.
   An OpenCL driver that hwloc loads can take SIGUSR1 from it. */
#ifndef SAETAPE_TESTS_MPI_MPIRUN_H
#define SAETAPE_TESTS_MPI_MPIRUN_H

#define MPIRUN                                                                                     \
    "env HWLOC_COMPONENTS=-opencl mpirun --allow-run-as-root --oversubscribe --bind-to none "      \
    "--mca pml ob1 --mca btl "                                                                     \
    "self,vader --mca mpi_yield_when_idle 1 --mca odls_base_sigkill_timeout 0 "

#endif
