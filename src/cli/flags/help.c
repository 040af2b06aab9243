/* The text of --help, made from the tables of subcommands and flags. */
#include "cli/flags/help.h"

#include <stdio.h>
#include <string.h>

enum { HELP_COLUMN = 32, LINE_WIDTH = 90 };

const char *const dn_flag_titles[] = {
    [DN_TO_COMMAND] = "Flags (defaults in brackets)",
    [DN_TO_SAMPLING] = "Sampling (defaults come from generation_config.json)",
    [DN_TO_MODEL] = "Model",
    [DN_IGNORED] = "Flags of vLLM that are accepted and have no effect",
    [DN_NOT_BUILT] = "Flags of vLLM that are refused, unless their value changes nothing",
};

void dn_print_overview(void)
{
    puts("Dunlin runs Hugging Face language models, GPUs and TPUs.\n\n"
         "Usage: dunlin COMMAND MODEL [FLAGS]\n\n"
         "MODEL is a folder or a hub id.\n\n"
         "Commands:");
    for (const dn_command *command = dn_commands; command->name; command++)
        printf("  %-11s%s\n", command->name, command->summary);
    puts("\nExample:\n"
         "  dunlin run " DN_EXAMPLE_MODEL " \"Why is the sky blue?\"\n\n"
         "`dunlin COMMAND --help` lists a command's flags; `dunlin --version` gives the version.\n"
         "`dunlin --generate man|bash|zsh` prints the man page or a shell's completions.");
}

/* Model options are the only booleans that may be on by default. */
bool dn_flag_shows_off_form(const dn_flag *flag)
{
    return flag->type == DN_FLAG_BOOL && flag->target == DN_TO_MODEL;
}

dn_synopsis dn_flag_synopsis(const dn_flag *flag)
{
    char short_form[16] = "";
    dn_synopsis synopsis;
    if (flag->short_name)
        snprintf(short_form, sizeof short_form, "-%s, ", flag->short_name);
    snprintf(synopsis.text, sizeof synopsis.text, "%s--%s%s%s%s%s", short_form,
             dn_flag_shows_off_form(flag) ? "[no-]" : "", flag->name, flag->placeholder ? " " : "",
             flag->placeholder ? flag->placeholder : "", flag->arity == DN_LIST ? "..." : "");
    return synopsis;
}

static void print_flag(const dn_flag *flag)
{
    int width = printf("  %s", dn_flag_synopsis(flag).text);
    if (width + 2 > HELP_COLUMN) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s%s\n", HELP_COLUMN - width, "", flag->help,
           flag->arity == DN_REPEATED ? "; may be repeated" : "");
}

static void print_group(const dn_command *command, dn_flag_target target)
{
    const char *title = dn_flag_titles[target];
    for (const dn_flag *flag = dn_flags(); flag->name; flag++) {
        if (!(flag->commands & command->bit) || flag->target != target)
            continue;
        if (title)
            printf("\n%s:\n", title);
        title = NULL;
        print_flag(flag);
    }
}

static void print_names(const dn_command *command, dn_flag_target target)
{
    printf("\n%s:", dn_flag_titles[target]);
    int width = LINE_WIDTH;
    for (const dn_flag *flag = dn_flags(); flag->name; flag++) {
        if (!(flag->commands & command->bit) || flag->target != target)
            continue;
        if (width + 3 + (int)strlen(flag->name) > LINE_WIDTH)
            width = printf("\n ") - 1;
        width += printf(" --%s", flag->name);
    }
    putchar('\n');
}

void dn_print_help(const dn_command *command)
{
    printf("Usage: dunlin %s %s [FLAGS]\n\n%s.%s\n%s\nExamples:\n%s", command->name,
           command->operands, command->summary,
           command->bit & DN_WITHOUT_MODEL ? "" : " MODEL is a folder or a hub id.",
           command->details, command->examples);
    for (dn_flag_target target = DN_TO_COMMAND; target <= DN_TO_MODEL; target++)
        print_group(command, target);
    if (command->bit & DN_FOR_SERVERS) {
        print_names(command, DN_IGNORED);
        print_names(command, DN_NOT_BUILT);
    }
}
