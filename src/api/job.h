/* Opening one model on several ranks. With one rank these do nothing. */
#ifndef DUNLIN_API_JOB_H
#define DUNLIN_API_JOB_H

#include "api/plan/plan.h"

typedef void dn_job_runner(const char *name, const char *options_json);

/* On the other ranks: runs each model that they are invited to, until rank 0 leaves. */
void dn_job_follow(dn_job_runner *run);
/* Rank 0 checks the options against the ranks that joined, and has the others open the model. */
dunlin_status dn_job_invite(const char *name, const char *options_json, dunlin_error *error);
/* After joining, and after the model that they were invited to has been closed or failed to open.
 */
void dn_job_end(void);
dunlin_status dn_job_check_ranks(const dn_device *device, const dn_mesh *mesh, dunlin_error *error);
/* Each rank brings its own result, and all get the first failure of any. */
dunlin_status dn_job_agree(dunlin_status status, dunlin_error *error);
/* Checks that the ranks would compute alike, and lowers the plan's limits to what all can meet. */
dunlin_status dn_job_settle(dn_plan *plan, const dn_checkpoint *target, dunlin_error *error);

/* What the other ranks do once they are dismissed from a model's executor. */
typedef enum { DN_ORDER_CLOSE, DN_ORDER_UNLOAD, DN_ORDER_LOAD, DN_ORDER_REPLACE } dn_rank_order;

/* Both lift the limit on waits between ranks. `name` may be NULL, and *name is to free(). */
void dn_job_order(dn_rank_order order, const char *name);
dn_rank_order dn_job_await_order(char **name);

#endif
