/* Launchers whose processes this build's MPI, which is Open MPI, cannot join. */
#include "cli/shell.h"

/* On its own, Open MPI otherwise starts a daemon and looks for networks. */
#define TRAIN                                                                                      \
    " HWLOC_COMPONENTS=-opencl OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_pml=ob1 "                \
    "OMPI_MCA_btl=self train_sae train --data rows.npy --k 2 --out run"

static const struct {
    const char *variables, *refusal;
} launchers[] = {
    {"SLURM_STEP_NUM_TASKS=2", "Slurm's srun started 2 processes with no way to join them"},
    {"PMI_SIZE=2 PMI_RANK=1", "MPICH's or Intel's mpiexec"},
    {"MV2_COMM_WORLD_SIZE=2", "MVAPICH's mpirun_rsh started several processes"},
    {"PMI_PORT=none MPI_LOCALNRANKS=2", "MPICH's mpiexec started several processes"},
};

LOOP_TEST(processes_that_cannot_join_are_refused, COUNT_OF(launchers)) {
    save_rows("rows.npy", planted_rows(100, 8, 1));
    shell_fails(formatted("%s" TRAIN, launchers[_i].variables), 2, launchers[_i].refusal);
    shell_ok("test ! -e run");
}
END_TEST
