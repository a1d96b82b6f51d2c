/* train_sae eval: how well a saved model explains some rows. */
#include "commands.h"
#include "output.h"
#include "saved_model.h"

void run_eval(saet_ctx *c, saet_device device, settings *s) {
    saet_sae *sae = load_to_suit_target(c, s, s->sae, device);
    saet_loader *loader = open_data_for(c, device, s, sae);

    saet_evaluation result = {.size = sizeof result};
    saet_sae_evaluate(c, sae, SAET_EVALUATE(.loader = loader, .precision = saet_get_precision(c)),
                      &result);
    say_warnings(c, loader);
    refuse_unlikely_sae(c, s->sae, sae, result.fvu);
    print_evaluation(c, &result, s->json);
}
