/* What the command says about itself. All of it goes to stdout. */
#ifndef DUNLIN_CLI_FLAGS_HELP_H
#define DUNLIN_CLI_FLAGS_HELP_H

#include "cli/commands.h"

void dn_print_overview(void);
void dn_print_help(const dn_command *command);
void dn_print_manual(void);
void dn_print_bash_completion(void);
void dn_print_zsh_completion(void);

/* Headings, by dn_flag_target. */
extern const char *const dn_flag_titles[];

typedef struct {
    char text[128];
} dn_synopsis;

/* Such as "-q, --quantization METHOD". */
dn_synopsis dn_flag_synopsis(const dn_flag *flag);
/* Whether its --no- form is worth showing. */
bool dn_flag_shows_off_form(const dn_flag *flag);

#endif
