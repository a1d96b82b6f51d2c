/* The program as one of several ranks, which a launcher such as mpirun starts. */
#ifndef TRAIN_SAE_RANKS_H
#define TRAIN_SAE_RANKS_H

#include "options.h"

#include <saetape/mpi.h>

/* Joins the launcher's other processes, if there is one. From then on only rank 0 speaks. */
saet_mpi *join_ranks(saet_ctx *c);
/* Makes the first mistake in any rank's command line the error of all. NULL: this one has none. */
void share_mistake(saet_ctx *c, const char *mistake);
/* Refuses ranks whose command lines mean different runs. */
void need_same_options(saet_ctx *c, int command, const settings *s);
/* Refuses several ranks for a job that only one process can do. */
void need_one_rank(saet_ctx *c, const char *what);
/* Refuses ranks of which some have a GPU and some do not. */
void need_one_kind_of_device(saet_ctx *c, saet_device device);
/* Among several ranks, says any error that no other will, as freeing the context may abort the job.
   False if another rank's exit status speaks for this one: at the first that is not 0, the launcher
   kills the rest. */
bool leave_ranks(saet_ctx *c, saet_mpi *mpi);

#endif
