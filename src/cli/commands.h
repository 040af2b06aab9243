/* The subcommands. Each returns its failure to main(), which prints it and picks the exit status.
 */
#ifndef DUNLIN_CLI_COMMANDS_H
#define DUNLIN_CLI_COMMANDS_H

#include "cli/flags/flags.h"

typedef dunlin_status dn_command_main(const dn_arguments *arguments, dunlin_error *error);

dn_command_main dn_run_main, dn_pull_main, dn_inspect_main, dn_bench_main, dn_eval_main;
dn_command_main dn_serve_main, dn_run_batch_main, dn_check_main, dn_pack_main, dn_cache_main;

typedef struct {
    const char *name;
    unsigned bit; /* DN_FOR_ */
    dn_command_main *main;
    const char *operands;
    const char *summary;  /* one line */
    const char *details;  /* lines that end in newlines */
    const char *examples; /* the same, indented */
} dn_command;

/* Ends with a row without a name. */
extern const dn_command dn_commands[];

#define DN_EXAMPLE_MODEL "HuggingFaceTB/SmolLM2-360M-Instruct"
#define DN_CACHE_ACTIONS "list|verify|prune"

/* Opens MODEL with the model options. */
dunlin_status dn_open_model(const dn_arguments *arguments, dunlin_model **model,
                            dunlin_error *error);
dunlin_stats dn_model_stats(dunlin_model *model);
/* The report of dunlin_inspect, to release with json_object_put. */
dunlin_status dn_inspect_model(const dn_arguments *arguments, json_object **report,
                               dunlin_error *error);
/* Parses a report of the library's, and frees its text. */
dunlin_status dn_take_report(char *text, json_object **report, dunlin_error *error);
/* The model's report as an object, to release with json_object_put. */
dunlin_status dn_model_report(const dunlin_model *model, json_object **report, dunlin_error *error);
/* One numeric member of that report. */
dunlin_status dn_model_number(const dunlin_model *model, const char *key, double *value,
                              dunlin_error *error);

/* Prints a line on what the report's model runs on. */
void dn_print_device(const json_object *report);

typedef struct {
    const char *key;
    double value; /* printed as null unless it is finite */
} dn_figure;

/* Prints one object: the model's name, the machine and formats from its report, and the figures. */
dunlin_status dn_print_measurement(const char *model, const json_object *report,
                                   const dn_figure *figures, size_t count, dunlin_error *error);

#endif
