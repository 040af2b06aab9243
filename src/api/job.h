/* Opening one model on several ranks. With one rank these do nothing. */
#ifndef DUNLIN_API_JOB_H
#define DUNLIN_API_JOB_H

#include "api/plan.h"

/* Rank 0 checks the options against the ranks that joined, and has the others open the model. */
dunlin_status dn_job_invite(const char *name, const char *options_json, dunlin_error *error);
/* After the model that they were invited to has been closed, or has failed to open. */
void dn_job_end(void);
/* Each rank brings its own result, and all get the first failure of any. */
dunlin_status dn_job_agree(dunlin_status status, dunlin_error *error);
/* Checks that the ranks would compute alike, and lowers the plan's limits to what all can meet. */
dunlin_status dn_job_settle(dn_plan *plan, const dn_checkpoint *target, dunlin_error *error);

#endif
