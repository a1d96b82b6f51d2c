/* train_sae eval: how well a saved model explains some rows. */
#include "architecture.h"
#include "commands.h"
#include "output.h"
#include "watch.h"

void run_eval(saet_ctx *c, saet_device device, settings *s) {
    saet_sae *sae = saet_sae_load(c, s->sae, NULL, device);
    check_target(c, s, saet_sae_arch(c, sae));
    saet_loader *loader = open_data_for(c, device, s, sae);

    saet_evaluation result = {.size = sizeof result};
    begin_phase_of_rows("scoring", NOTHING_TO_SAVE, saet_loader_rows(c, loader));
    saet_sae_evaluate(c, sae,
                      SAET_EVALUATE(.loader = loader, .precision = saet_get_precision(c),
                                    .outlier_factor = outlier_factor(s),
                                    .progress = note_rows_done),
                      &result);
    say_warnings(c, loader);
    print_evaluation(c, &result, s->json);
}
