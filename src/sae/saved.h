/* A saved model in any format that we read. Each format's file restates its settings in the terms
   of SAELens 6, so that one reader makes the model and loads its tensors. */
#ifndef SAETAPE_SAE_SAVED_H
#define SAETAPE_SAE_SAVED_H

#include "sae/model.h"

#include "saetape/io.h"

/* How a format stores a tensor, where that is not as SAELens does. A NULL name ends a list. */
typedef struct {
    const char *name, *stored_name;
    bool transposed;
} stored_tensor;

typedef struct {
    char *config_path, *weights_path;
    json_t *config; /* NULL if opening failed */
    saet_file *weights;
    const stored_tensor *layout; /* or NULL */
    /* What convert.c has taken out of the config, to fold into the weights. */
    bool b_dec_not_subtracted, codes_rescaled;
} saved_model;

/* load.c */

/* Finds the format of a folder, or of a .npz file, and opens it. Close it even after an error. */
saved_model saet_saved_open(saet_ctx *c, const char *path);
void saet_saved_close(saet_ctx *c, saved_model *saved);
/* Refuses a config that claims more than its weights hold, before anything is allocated for it. */
void saet_saved_check_sizes(saet_ctx *c, const saved_model *saved, const saet_sae *sae);
/* Fills the tensors of a model, in raw units. */
void saet_saved_load_weights(saet_ctx *c, const saved_model *saved, saet_sae *sae);
/* The name that a format with this layout gives to a weight, and its view of the weight's values.
 */
saet_named_tensor saet_as_stored(saet_ctx *c, const stored_tensor *layout, const sae_weight *weight,
                                 saet_tensor values);
/* The axis of that view that is spread over the ranks, or SAET_NOT_SPLIT. */
int saet_stored_split(const stored_tensor *layout, const sae_weight *weight);

/* saelens.c */

/* The model that the config describes, with no tensors yet. `own` is as for saet_sae_load. */
saet_sae *saet_saved_model(saet_ctx *c, const saved_model *saved, const saet_arch *own);
/* Makes `folder`, and writes a model's weights there, for raw activations, as safetensors. */
void saet_save_weights(saet_ctx *c, const saet_sae *sae, const stored_tensor *layout,
                       const char *folder, const char *name);
/* The positive integer that the config must have for `key`. */
int64_t saet_saved_size(saet_ctx *c, const saved_model *saved, const char *key);
/* An error if the config has `key` with another value than `wanted`. */
void saet_saved_require(saet_ctx *c, const saved_model *saved, const char *key,
                        const json_t *wanted);

/* Each of these leaves a config of SAELens 6 in `saved`, whose weights are open. */

void saet_restate_old_saelens(saet_ctx *c, saved_model *saved);
void saet_restate_sparsify(saet_ctx *c, saved_model *saved);
void saet_restate_gemma_scope(saet_ctx *c, saved_model *saved);

/* convert.c */

/* Takes the keys out of the config that a change of the weights can stand in for. */
void saet_plan_conversion(saved_model *saved);
/* Makes those changes. */
void saet_convert_weights(saet_ctx *c, const saved_model *saved, saet_sae *sae);

#endif
