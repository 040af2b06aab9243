/* Running a subcommand on several ranks: under a launcher, or with ranks that it starts itself. */
#ifndef DUNLIN_CLI_RANKS_LAUNCH_H
#define DUNLIN_CLI_RANKS_LAUNCH_H

#include "cli/commands.h"

/* Whether a launcher says that this is not rank 0, which reports for all. */
bool dn_is_follower(void);
/* The life of a rank that Dunlin has started. `words` follow DN_FOLLOW_WORD. */
dunlin_status dn_follow(char *const *words, dunlin_error *error);
/* Runs the command on rank 0, which is the only one unless flags or a launcher say otherwise. */
dunlin_status dn_run_on_ranks(const dn_command *command, const dn_arguments *arguments,
                              dunlin_error *error);

#endif
