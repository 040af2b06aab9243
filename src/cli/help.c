/* The text of --help, made from the tables of subcommands and flags. */
#include "cli/commands.h"

#include <stdio.h>
#include <string.h>

enum { HELP_COLUMN = 32, LINE_WIDTH = 90 };

void dn_print_overview(const dn_command *commands, size_t count)
{
    puts("Dunlin runs Hugging Face language models on CPUs.\n\n"
         "Usage: dunlin COMMAND MODEL [FLAGS]\n\n"
         "MODEL is a folder or a hub id.\n\n"
         "Commands:");
    for (size_t i = 0; i < count; i++)
        printf("  %-11s%s\n", commands[i].name, commands[i].summary);
    puts("\nExample:\n"
         "  dunlin run HuggingFaceTB/SmolLM2-360M-Instruct \"Why is the sky blue?\"\n\n"
         "`dunlin COMMAND --help` lists a command's flags; `dunlin --version` gives the version.");
}

static void print_flag(const dn_flag *flag)
{
    /* Model options are the only booleans that may be on by default. */
    bool show_off_form = flag->type == DN_FLAG_BOOL && flag->target == DN_TO_MODEL;
    int width = printf("  ");
    if (flag->short_name)
        width += printf("-%s, ", flag->short_name);
    width += printf("--%s%s", show_off_form ? "[no-]" : "", flag->name);
    if (flag->placeholder)
        width += printf(" %s%s", flag->placeholder, flag->arity == DN_LIST ? "..." : "");
    if (width + 2 > HELP_COLUMN) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s%s\n", HELP_COLUMN - width, "", flag->help,
           flag->arity == DN_REPEATED ? "; may be repeated" : "");
}

static void print_group(const dn_command *command, dn_flag_target target, const char *title)
{
    for (const dn_flag *flag = dn_flags; flag->name; flag++) {
        if (!(flag->commands & command->bit) || flag->target != target)
            continue;
        if (title)
            printf("\n%s:\n", title);
        title = NULL;
        print_flag(flag);
    }
}

static void print_names(dn_flag_target target, const char *title)
{
    printf("\n%s:", title);
    int width = LINE_WIDTH;
    for (const dn_flag *flag = dn_flags; flag->name; flag++) {
        if (flag->target != target)
            continue;
        if (width + 3 + (int)strlen(flag->name) > LINE_WIDTH)
            width = printf("\n ") - 1;
        width += printf(" --%s", flag->name);
    }
    putchar('\n');
}

void dn_print_help(const dn_command *command)
{
    printf("Usage: dunlin %s %s [FLAGS]\n\n%s. MODEL is a folder or a hub id.\n%s\nExamples:\n%s",
           command->name, command->operands, command->summary, command->details, command->examples);
    print_group(command, DN_TO_COMMAND, "Flags (defaults in brackets)");
    print_group(command, DN_TO_SAMPLING, "Sampling (defaults come from generation_config.json)");
    print_group(command, DN_TO_MODEL, "Model");
    if (command->bit == DN_FOR_SERVE) {
        print_names(DN_IGNORED, "Flags of vLLM that are accepted and have no effect");
        print_names(DN_NOT_BUILT, "Flags of vLLM for features that Dunlin lacks");
    }
}
