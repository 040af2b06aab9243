/* The dunlin command: picks the subcommand, and turns its result into an exit status. */
#include "base/spelling.h"
#include "cli/flags/binding.h"
#include "cli/flags/help.h"
#include "cli/log/server_log.h"
#include "cli/ranks/launch.h"
#include "cli/ranks/local.h"
#include "cli/run/terminal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_USAGE = 2 };

static dunlin_log_level first_log_level(void)
{
    dn_level level = dn_level_from_environment();
    return dn_is_follower() || level > DN_WARNING ? DUNLIN_LOG_WARNING : (dunlin_log_level)level;
}

static dunlin_status find_command(const char *name, const dn_command **command, dunlin_error *error)
{
    dn_suggestion suggestion = {.word = name};
    for (const dn_command *each = dn_commands; each->name; each++) {
        if (strcmp(name, each->name) == 0) {
            *command = each;
            return DUNLIN_OK;
        }
        dn_suggestion_offer(&suggestion, each->name);
    }
    dn_suggestion_offer(&suggestion, "--help");
    dn_suggestion_offer(&suggestion, "--version");
    if (suggestion.best)
        return dn_fail_usage(error, "unknown command '%s'; did you mean '%s'?", name,
                             suggestion.best);
    return dn_fail_usage(error, "unknown command '%s'", name);
}

static dunlin_status parse_and_start_log(unsigned command, char *const *words,
                                         dn_arguments *arguments, dunlin_error *error)
{
    if (command != DN_FOR_SERVE)
        return dn_parse_arguments(command, words, arguments, error);
    dn_server_log_hold();
    dunlin_status status = dn_parse_arguments(command, words, arguments, error);
    dn_log_settings settings;
    dunlin_error fault;
    if (dn_read_log_settings(arguments, &settings, &fault) != DUNLIN_OK) {
        dn_add_refusal(&arguments->verdicts, fault.message);
        *error = fault;
        status = fault.status;
    }
    if (dn_is_follower() && settings.least < DN_WARNING)
        settings.least = DN_WARNING;
    dn_server_log_start(&settings);
    return status;
}

static dunlin_status execute(const dn_command *command, dn_arguments *arguments,
                             dunlin_error *error)
{
    if (dn_option_on(arguments, "help")) {
        dn_print_help(command);
        return DUNLIN_OK;
    }
    if (dn_option_on(arguments, "verbose") && !dn_is_follower() && command->bit != DN_FOR_SERVE)
        dn_terminal_start(DUNLIN_LOG_DEBUG);
    return dn_run_on_ranks(command, arguments, error);
}

static dunlin_status generate(const char *kind, dunlin_error *error)
{
    static const struct {
        const char *kind;
        void (*print)(void);
    } files[] = {{"man", dn_print_manual},
                 {"bash", dn_print_bash_completion},
                 {"zsh", dn_print_zsh_completion}};
    for (size_t i = 0; kind && i < DN_COUNT(files); i++) {
        if (strcmp(kind, files[i].kind) == 0) {
            files[i].print();
            return DUNLIN_OK;
        }
    }
    return dn_fail_usage(error, "--generate takes man, bash or zsh");
}

/* *command is set as soon as the subcommand is known. */
static dunlin_status dispatch(char *const *words, const dn_command **command,
                              dn_arguments *arguments, dunlin_error *error)
{
    if (!words[0])
        return dn_fail_usage(error, "a command is missing, as in: dunlin run " DN_EXAMPLE_MODEL);
    if (dn_among("--version|-V", words[0])) {
        printf("dunlin %s\n", dunlin_version());
        return DUNLIN_OK;
    }
    if (strcmp(words[0], "--generate") == 0)
        return generate(words[1], error);
    if (strcmp(words[0], DN_FOLLOW_WORD) == 0) {
        DN_TRY(dn_bind_rank_to_cpus(words[1] ? strtoul(words[1], NULL, 10) : 0, error));
        return dn_follow(words + 1, error);
    }
    bool asks_help = dn_among("--help|-h|help", words[0]);
    if (asks_help && !words[1]) {
        dn_print_overview();
        return DUNLIN_OK;
    }
    DN_TRY(find_command(words[asks_help ? 1 : 0], command, error));
    if (asks_help) {
        dn_print_help(*command);
        return DUNLIN_OK;
    }
    DN_TRY(parse_and_start_log((*command)->bit, words + 1, arguments, error));
    return execute(*command, arguments, error);
}

/* Gives the exit status. The refusals may be more than an error holds. */
static int report_failure(const dn_command *command, char *refusals, const dunlin_error *error)
{
    if (strcmp(error->field, DN_USAGE_FIELD) != 0) {
        dn_report_fatal(error->message);
        return EXIT_FAILURE;
    }
    /* Rank 0 finds the same fault in the command line, and mpirun would not wait for its report. */
    if (dn_is_follower())
        return EXIT_SUCCESS;
    if (!refusals)
        dn_show_message("error: ", error->message);
    while (refusals)
        dn_show_message("error: ", strsep(&refusals, "\n"));
    fprintf(stderr, "See `dunlin %s%s--help`.\n", command ? command->name : "", command ? " " : "");
    return EXIT_USAGE;
}

int main(int count, char **words)
{
    const dn_command *command = NULL;
    dn_arguments arguments = {0};
    dunlin_error error = {0};
    int status = EXIT_SUCCESS;
    dn_terminal_start(first_log_level());
    if (dispatch(words + (count > 0), &command, &arguments, &error) != DUNLIN_OK ||
        dn_flush_output(&error) != DUNLIN_OK)
        status = report_failure(command, arguments.verdicts.refusals.data, &error);
    dn_arguments_free(&arguments);
    return status;
}
