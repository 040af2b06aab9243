/* The man page, made from the tables of subcommands and flags. */
#include "cli/flags/help.h"

#include <stdio.h>

/* Indentation goes, since it would end a paragraph. */
static void print_escaped(const char *text)
{
    for (bool starts_line = true; *text; text++) {
        if (starts_line && *text == ' ')
            continue;
        if (starts_line && (*text == '.' || *text == '\''))
            fputs("\\&", stdout);
        if (*text == '-' || *text == '\\')
            fputs(*text == '-' ? "\\-" : "\\e", stdout);
        else
            putchar(*text);
        starts_line = *text == '\n';
    }
}

static void print_line(const char *macro, const char *text)
{
    fputs(macro, stdout);
    print_escaped(text);
    putchar('\n');
}

static void print_command(const dn_command *command)
{
    fputs(".SS dunlin ", stdout);
    print_escaped(command->name);
    print_line(" ", command->operands);
    printf("%s.\n", command->summary);
    print_escaped(command->details);
    puts(".PP\n.EX");
    print_escaped(command->examples);
    puts(".EE");
}

static void print_takers(const dn_flag *flag)
{
    const char *before = ".br\nFor ";
    for (const dn_command *command = dn_commands; command->name; command++) {
        if (flag->commands & command->bit) {
            fputs(before, stdout);
            print_escaped(command->name);
            before = ", ";
        }
    }
    puts(".");
}

static void print_flags(dn_flag_target target, const char *title)
{
    printf(".SS %s\n", title);
    for (const dn_flag *flag = dn_flags(); flag->name; flag++) {
        if (flag->target != target)
            continue;
        print_line(".TP\n.B ", dn_flag_synopsis(flag).text);
        print_line("", flag->help);
        if (target == DN_NOT_BUILT && *flag->verdict->harmless)
            print_line(".br\nAccepted: ", flag->verdict->harmless);
        if (target <= DN_TO_MODEL || !(flag->commands & DN_FOR_SERVE))
            print_takers(flag);
    }
}

void dn_print_manual(void)
{
    printf(".TH DUNLIN 1 \"\" \"dunlin %s\" \"User Commands\"\n", dunlin_version());
    puts(".nh\n.ad l\n"
         ".SH NAME\ndunlin \\- run and serve Hugging Face language models, GPUs and TPUs\n"
         ".SH SYNOPSIS\n.B dunlin\n.I COMMAND MODEL\n.RI [ FLAGS ]\n"
         ".SH DESCRIPTION\n"
         "MODEL is a folder, a hub id or a GGUF file. Results go to standard output, and logs and "
         "progress\n"
         "to standard error. Flags have vLLM's names and meanings.\n"
         ".SH COMMANDS");
    for (const dn_command *command = dn_commands; command->name; command++)
        print_command(command);
    puts(".SH OPTIONS");
    for (dn_flag_target target = DN_TO_COMMAND; target <= DN_NOT_BUILT; target++)
        print_flags(target, dn_flag_titles[target]);
    puts(".SH ENVIRONMENT\n"
         ".TP\n.B HF_TOKEN, HF_HOME, HF_HUB_CACHE, HF_HUB_OFFLINE, HF_ENDPOINT\n"
         "As for Hugging Face's own tools, whose cache Dunlin shares.\n"
         ".TP\n.B VLLM_API_KEY, VLLM_LOGGING_LEVEL, VLLM_CPU_KVCACHE_SPACE, "
         "VLLM_CPU_OMP_THREADS_BIND, VLLM_ALLOW_LONG_MAX_MODEL_LEN, VLLM_HTTP_TIMEOUT_KEEP_ALIVE\n"
         "As for vLLM. A server names its other variables in a notice, or refuses them.\n"
         ".TP\n.B DUNLIN_DEVICE, DUNLIN_PJRT_PLUGIN\nThe defaults of those two flags.\n"
         ".TP\n.B DUNLIN_CACHE\nWhere packed weights and compiled programs are kept.\n"
         ".TP\n.B DUNLIN_ISA\nThe highest kernel tier to use, such as avx2 or portable.\n"
         ".SH EXIT STATUS\n0 for success, 1 for a failure and 2 for a usage error.\n"
         ".SH SEE ALSO\nThe full manual is installed under share/doc/dunlin.");
}
