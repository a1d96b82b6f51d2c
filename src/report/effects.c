/* Taking decoder rows through the language model's head, a few at a time. */
#include "report/effects.h"

#include "io/common.h"
#include "report/decoder.h"
#include "report/files.h"
#include "saetape/ops.h"
#include "saetape/tape.h"

enum { TOKENS_EACH = 6, LATENTS_AT_ONCE = 256 };

static bool is_written_to_the_stream(saet_hook_point point) {
    return point != SAET_HOOK_Z && point != SAET_HOOK_NORMALIZED && point != SAET_HOOK_MLP_IN &&
           point != SAET_HOOK_MLP_POST;
}

/* Some latents of one dictionary. */
typedef struct {
    int64_t numbers[LATENTS_AT_ONCE], count;
    int dictionary;
} latent_batch;

/* Takes the latents that fired, from the table's `*next` on. */
static latent_batch next_batch(const peak_table *peaks, int64_t *next, int64_t dictionary_size) {
    latent_batch batch = {.count = 0};
    for (; *next < peaks->latents && batch.count < LATENTS_AT_ONCE; ++*next) {
        if (peaks->fired[*next] == 0) continue;
        int64_t number = *next * peaks->stride;
        if (batch.count > 0 && number / dictionary_size != batch.dictionary) break;
        batch.dictionary = (int)(number / dictionary_size);
        batch.numbers[batch.count++] = number % dictionary_size;
    }
    return batch;
}

static saet_tensor plus(saet_ctx *c, saet_tensor sum, saet_tensor more) {
    return saet_is_none(sum) ? more : saet_add(c, sum, more);
}

/* A latent's decoder rows are summed over a language model's layers, and go through that model's
   head. The logits of several models are summed too. */
static saet_tensor logits_of(saet_ctx *c, const saet_splice *at, const saet_sae *sae,
                             const latent_batch *batch) {
    saet_lm_facts first = saet_lm_describe(c, at->lm);
    saet_tensor ids = saet_temporary(
        c, saet_from_host(c, batch->numbers, SAET_SHAPE(batch->count), SAET_I64, first.device));
    /* An unembedding may be padded with rows that stand for no token. */
    int64_t tokens = min_i64(saet_tokenizer_size(c, at->tokenizer), first.vocabulary);
    saet_tensor logits = SAET_NONE, directions = SAET_NONE;
    for (int i = batch->dictionary, layers = saet_sae_layers(c, sae); i < layers; i++) {
        if (is_written_to_the_stream(at[i].target.point)) {
            saet_tensor rows =
                saet_gather(c, saet_decoder_for_layer(c, sae, batch->dictionary, i), ids);
            directions = plus(c, directions, saet_scale(c, rows, saet_raw_factor(c, sae, i)));
        }
        if (saet_is_none(directions) || (i + 1 < layers && at[i + 1].lm == at[i].lm)) continue;
        saet_tensor own = saet_lm_direct_logits(c, at[i].lm, directions);
        logits = plus(c, logits, saet_slice(c, own, 1, 0, tokens));
        directions = SAET_NONE;
    }
    return logits;
}

static void append_extremes(saet_ctx *c, json_t *array, saet_tensor logits, saet_order order) {
    saet_array ids =
        saet_read(c, saet_to(c, saet_topk(c, logits, TOKENS_EACH, order).ids, SAET_CPU));
    for (int64_t i = 0; ids.data && i < ids.count; i++)
        saet_json_append(c, array, json_integer(((const int64_t *)ids.data)[i]));
}

void saet_add_effects(saet_ctx *c, const saet_splice *at, const saet_sae *sae,
                      const peak_table *peaks, json_t *passages) {
    int layers = saet_sae_layers(c, sae);
    if (layers == 0 || !is_written_to_the_stream(at[layers - 1].target.point)) return;
    json_t *effects = json_object(), *promoted = json_array(), *suppressed = json_array();
    for (int64_t next = 0; saet_ok(c);) {
        latent_batch batch = next_batch(peaks, &next, saet_sae_latents(c, sae));
        if (batch.count == 0) break;
        saet_scope scope = saet_scope_begin(c);
        saet_tensor logits = logits_of(c, at, sae, &batch);
        append_extremes(c, promoted, logits, SAET_LARGEST);
        append_extremes(c, suppressed, logits, SAET_SMALLEST);
        saet_scope_end(c, scope);
    }
    saet_json_set(c, effects, "each", json_integer(TOKENS_EACH));
    saet_json_set(c, effects, "promoted", promoted);
    saet_json_set(c, effects, "suppressed", suppressed);
    if (saet_ok(c)) saet_json_set(c, passages, "effects", json_incref(effects));
    json_decref(effects);
}
