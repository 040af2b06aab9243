/* Completion scripts for bash and zsh, made from the tables of subcommands and flags. */
#include "cli/flags/help.h"

#include <stdio.h>

/* Valid in both shells. */
#define HUB_CACHE "${HF_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub}"

typedef enum { NO_VALUE, A_CHOICE, A_PATH, A_MODEL, ANY_TEXT } value_kind;

static value_kind kind_of(const dn_flag *flag)
{
    if (flag->type == DN_FLAG_BOOL)
        return NO_VALUE;
    if (flag->choices)
        return A_CHOICE;
    if (dn_among("FILE|DIR|TEMPLATE|SOURCE", flag->placeholder))
        return A_PATH;
    return dn_among("MODEL", flag->placeholder) ? A_MODEL : ANY_TEXT;
}

static bool is_offered(const dn_command *command, const dn_flag *flag)
{
    return (flag->commands & command->bit) && flag->target <= DN_TO_MODEL;
}

static void print_choices(const char *choices)
{
    for (; *choices; choices++)
        putchar(*choices == '|' ? ' ' : *choices);
}

static void print_bash_command(const dn_command *command)
{
    printf("    %s)\n        words='", command->name);
    for (const dn_flag *flag = dn_flags(); flag->name; flag++) {
        if (is_offered(command, flag))
            printf(" --%s", flag->name);
        if (is_offered(command, flag) && dn_flag_shows_off_form(flag))
            printf(" --no-%s", flag->name);
    }
    puts("'");
    if (command->bit == DN_FOR_CACHE) {
        fputs("        [[ $COMP_CWORD == 2 && $current != -* ]] && { _dunlin_offer '", stdout);
        print_choices(DN_CACHE_ACTIONS);
        puts("'; return; }");
    }
    puts("        ;;");
}

static void print_bash_value(const dn_flag *flag)
{
    value_kind kind = flag->target <= DN_TO_MODEL ? kind_of(flag) : NO_VALUE;
    if (kind == NO_VALUE || kind == A_MODEL)
        return;
    printf("    --%s", flag->name);
    if (flag->short_name)
        printf(" | -%s", flag->short_name);
    fputs(kind == A_PATH ? ") return ;;\n" : ") _dunlin_offer '", stdout);
    if (kind == A_CHOICE)
        print_choices(flag->choices);
    if (kind != A_PATH)
        puts("'; return ;;");
}

void dn_print_bash_completion(void)
{
    puts("# bash completion for dunlin\n\n"
         "_dunlin_offer() {\n"
         "    compopt +o default 2>/dev/null\n"
         "    mapfile -t COMPREPLY < <(compgen -W \"$1\" -- \"$current\")\n"
         "}\n\n"
         "_dunlin() {\n"
         "    local current=$2 previous=$3 words='' folder name\n"
         "    COMPREPLY=()\n"
         "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
         "    if ((COMP_CWORD == 1)); then");
    fputs("        _dunlin_offer '--help --version", stdout);
    for (const dn_command *command = dn_commands; command->name; command++)
        printf(" %s", command->name);
    puts("'\n        return\n    fi\n    case $previous in");
    for (const dn_flag *flag = dn_flags(); flag->name; flag++)
        print_bash_value(flag);
    puts("    esac\n    case ${COMP_WORDS[1]} in");
    for (const dn_command *command = dn_commands; command->name; command++)
        print_bash_command(command);
    puts("    esac\n"
         "    if [[ $current == -* ]]; then\n"
         "        _dunlin_offer \"$words\"\n"
         "        return\n"
         "    fi\n"
         "    # Cached models. If none fits, bash offers paths.\n"
         "    for folder in \"" HUB_CACHE "\"/models--*; do\n"
         "        name=${folder##*/models--}\n"
         "        name=${name//--//}\n"
         "        [[ -d $folder && $name == \"$current\"* ]] && COMPREPLY+=(\"$name\")\n"
         "    done\n"
         "    return 0\n"
         "}\n\n"
         "complete -o default -F _dunlin dunlin");
}

/* For use between single quotes, in a specification for _arguments or _describe. */
static void print_zsh_text(const char *text)
{
    for (; *text; text++) {
        if (strchr("[]:\\", *text))
            putchar('\\');
        if (*text == '\'')
            fputs("'\\'", stdout);
        putchar(*text);
    }
}

static void print_zsh_flag(const dn_flag *flag, const char *dashes, const char *name)
{
    static const char *const actions[] = {
        [A_CHOICE] = "(", [A_PATH] = "_files", [A_MODEL] = "_dunlin_models", [ANY_TEXT] = " "};
    value_kind kind = kind_of(flag);
    printf("        '%s%s%s%s[", flag->arity == DN_ONE ? "" : "*", dashes, name,
           kind == NO_VALUE ? "" : "=");
    print_zsh_text(flag->help);
    putchar(']');
    if (kind != NO_VALUE)
        printf(":%s:%s", flag->placeholder, actions[kind]);
    if (kind == A_CHOICE) {
        print_choices(flag->choices);
        putchar(')');
    }
    puts("' \\");
}

static void print_zsh_command(const dn_command *command)
{
    printf("%s)\n    _arguments -S \\\n", command->name);
    for (const dn_flag *flag = dn_flags(); flag->name; flag++) {
        if (!is_offered(command, flag))
            continue;
        print_zsh_flag(flag, "--", flag->name);
        if (flag->short_name)
            print_zsh_flag(flag, "-", flag->short_name);
        if (dn_flag_shows_off_form(flag))
            print_zsh_flag(flag, "--no-", flag->name);
    }
    bool has_action = command->bit == DN_FOR_CACHE;
    if (has_action) {
        fputs("        '1:ACTION:(", stdout);
        print_choices(DN_CACHE_ACTIONS);
        puts(")' \\");
    }
    printf("        '%d:MODEL:_dunlin_models'\n    ;;\n", 1 + has_action);
}

void dn_print_zsh_completion(void)
{
    puts("#compdef dunlin\n\n"
         "_dunlin_models() {\n"
         "    local -a cached=(\"" HUB_CACHE "\"/models--*(N/:t))\n"
         "    cached=(${${cached#models--}//--//})\n"
         "    _alternative 'models:cached model:compadd -a cached' 'folders:folder:_files -/'\n"
         "}\n\n"
         "local -a subcommands=(");
    for (const dn_command *command = dn_commands; command->name; command++) {
        printf("    '%s:", command->name);
        print_zsh_text(command->summary);
        puts("'");
    }
    puts(")\n"
         "if ((CURRENT == 2)); then\n"
         "    _describe command subcommands\n"
         "    return\n"
         "fi\n"
         "shift words\n"
         "((CURRENT--))\n"
         "case $words[1] in");
    for (const dn_command *command = dn_commands; command->name; command++)
        print_zsh_command(command);
    puts("esac");
}
