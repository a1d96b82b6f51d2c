/* A trainer's insides. */
#ifndef SAETAPE_SAE_TRAINING_H
#define SAETAPE_SAE_TRAINING_H

#include "sae/line_log.h"
#include "sae/model.h"

/* Which of this rank's latents are dead at one moment. */
typedef struct {
    saet_tensor mask;  /* bool [latents] */
    saet_tensor count; /* on the CPU, or on its way there */
} sae_dead;

/* How often and how lately each latent has fired. All of it is i64 on the model's device. */
typedef struct {
    saet_tensor fired;       /* [latents]: on how many rows so far */
    saet_tensor fired_early; /* `fired` when the last fifth of the run began; until then 0 */
    int64_t early_rows;      /* the rows by then */
    saet_tensor silent;      /* [latents]: rows since the last batch in which each fired */
    saet_tensor restart;     /* [latents]: what `silent` becomes on firing; 0 unless marked dead */
    /* Scalars, kept so that a step need not launch a kernel to make each. */
    saet_tensor zero, dead_after, batch;
    int64_t batch_rows; /* the value of `batch` */
    sae_dead dead;      /* now */
    sae_dead judged;    /* before this step's batch; null until that batch is counted */
} sae_firing;

/* A report's figures on their way from the device. */
typedef struct {
    saet_tensor loss, fvu, fired, dead;
    int64_t step, tokens;
    double lr;
} sae_sent_report;

typedef struct {
    saet_tensor loss_sum, fvu_sum; /* on the device, over `summed_steps` steps */
    int64_t summed_steps;
    double lr;            /* of the last of those */
    sae_sent_report sent; /* its step is 0 if none is under way */
    saet_metrics latest;
    double latest_fired, latest_seconds; /* where `latest` ended */
    int64_t timed_from;                  /* the rows done at `latest_seconds` */
    line_log log;
} sae_reports;

struct saet_trainer {
    saet_sae *sae;
    saet_trainer_options options; /* with no `folder`, which is the caller's */
    saet_optim *optim;
    int64_t step, tokens; /* done so far */
    bool stepping;        /* inside the architecture's loss */
    sae_firing firing;
    saet_tensor aux_padding; /* made by AuxK when it is first needed */
    sae_reports reports;
};

/* trainer.c */

/* True if there is no error, and the trainer and its model are alive; otherwise records why not. */
bool saet_trainer_check(saet_ctx *c, const saet_trainer *trainer);

/* firing.c */

void saet_firing_start(saet_ctx *c, saet_trainer *trainer);
/* Works out `dead` again, after `silent` was changed between steps. */
void saet_firing_find_dead(saet_ctx *c, sae_firing *firing);
void saet_firing_end_step(saet_ctx *c, saet_trainer *trainer);
/* The log10 of each latent's firing rate, over the last fifth of the run once that has begun. */
saet_tensor saet_firing_log_rates(saet_ctx *c, const saet_trainer *trainer);
void saet_firing_free(saet_ctx *c, sae_firing *firing);

/* undo.c */

typedef struct {
    saet_tensor *copies; /* NULL if the step cannot be interrupted */
    int count;
    int64_t early_rows;
} step_start;

step_start saet_note_step_start(saet_ctx *c, const saet_trainer *trainer);
/* Goes back to `start` if the step was interrupted, and frees it. */
void saet_end_step(saet_ctx *c, saet_trainer *trainer, step_start start);

/* reports.c */

/* `folder` may be NULL. */
void saet_reports_start(saet_ctx *c, saet_trainer *trainer, const char *folder);
/* Adds the step that has just been counted in `trainer`. */
void saet_reports_add_step(saet_ctx *c, saet_trainer *trainer, saet_loss loss, double lr);
/* Receives a report that is under way, and puts the file safely on disk. */
void saet_reports_sync(saet_ctx *c, saet_trainer *trainer);
void saet_reports_free(saet_ctx *c, sae_reports *reports);

#endif
