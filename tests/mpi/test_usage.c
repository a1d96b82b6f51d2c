/* Mistakes in the command line, under mpirun. */
#include "cli/shell.h"
#include "mpi/mpirun.h"

#define TRAIN "train_sae train --data shards --out run "

static const struct {
    const char *job, *mistake;
} mistakes[] = {
    {"-n 3 train_sae", "give a command"},
    {"-n 2 train_sae trian", "unknown command trian"},
    {"-n 3 " TRAIN "--k many", "--k takes a whole number"},
    {"-n 1 " TRAIN ": -n 1 " TRAIN "--kk 3", "unknown option --kk"},
    {"-n 1 " TRAIN "--lr 1e-3 : -n 1 " TRAIN "--lr 1e-2", "the ranks differ in --lr"},
    {"-n 1 " TRAIN "--target t : -n 1 " TRAIN, "the ranks differ in --target"},
    {"-n 1 " TRAIN ": -n 1 train_sae eval --sae run --data shards", "different commands"},
};

LOOP_TEST(a_mistake_is_said_once, COUNT_OF(mistakes)) {
    shell_result run = shell(formatted(MPIRUN "%s", mistakes[_i].job));
    const char *said = strstr(run.err, mistakes[_i].mistake);
    ck_assert_msg(run.status == 2 && said && !strstr(said + 1, mistakes[_i].mistake), "%d: %.900s",
                  run.status, run.err);
    shell_ok("test ! -e run");
}
END_TEST
