/* The one table of flags, and the reading of a command line into JSON objects by that table. */
#ifndef DUNLIN_CLI_FLAGS_FLAGS_H
#define DUNLIN_CLI_FLAGS_FLAGS_H

#include "api/vllm/verdicts.h"
#include "base/words.h"

/* Bits for the subcommands that take a flag. */
enum {
    DN_FOR_RUN = 1,
    DN_FOR_PULL = 2,
    DN_FOR_INSPECT = 4,
    DN_FOR_BENCH = 8,
    DN_FOR_SERVE = 16,
    DN_FOR_RUN_BATCH = 32,
    DN_FOR_EVAL = 64,
    DN_FOR_CHECK = 128,
    DN_FOR_PACK = 256,
    DN_FOR_CACHE = 512,
    DN_WITHOUT_MODEL = DN_FOR_CHECK | DN_FOR_CACHE,
    DN_FOR_SERVERS = DN_FOR_SERVE | DN_FOR_RUN_BATCH,
    DN_FOR_RANKS = DN_FOR_RUN | DN_FOR_BENCH | DN_FOR_SERVE | DN_FOR_RUN_BATCH |
                   DN_FOR_PACK /* may have several */
};

typedef enum {
    DN_FLAG_BOOL, /* takes no value, and has a --no- form */
    DN_FLAG_INTEGER,
    DN_FLAG_SIZE, /* an integer that may be written 1k (1000) or 1K (1024); auto is the default */
    DN_FLAG_NUMBER,
    DN_FLAG_TEXT,
    DN_FLAG_TEMPLATE, /* a template's text, or a file that holds it; stored as the text */
    DN_FLAG_JSON      /* an object; also takes dotted keys, as in --flag.key.inner VALUE */
} dn_flag_type;

typedef enum {
    DN_ONE,      /* the last one given counts */
    DN_REPEATED, /* each use adds one value to a list */
    DN_LIST      /* as DN_REPEATED, but takes all words up to the next flag, or a JSON list */
} dn_flag_arity;

typedef enum {
    DN_TO_COMMAND,
    DN_TO_SAMPLING,
    DN_TO_MODEL,
    DN_IGNORED,  /* a vLLM flag that means nothing here: accepted with a notice */
    DN_NOT_BUILT /* a vLLM flag that is refused, but for its harmless values */
} dn_flag_target;

typedef struct {
    const char *name;        /* without the leading dashes */
    const char *placeholder; /* for the value in --help */
    dn_flag_type type;
    unsigned commands;
    dn_flag_target target;
    dn_flag_arity arity;
    const char *help; /* for the last two targets, the reason */

    const char *short_name; /* "tp" for -tp */
    const char *alias;      /* another long name */
    const char *choices; /* the values allowed, as "a|b"; NULL allows any. JSON: besides objects */
    double least, most;  /* the range of a number, if they differ */
    bool nonzero;
    bool required;
    bool optional; /* without a value, or with true in a file, it leaves the default */
    bool secret;   /* its value is wiped from the command line, which other users can read */
    const dn_vllm_setting *verdict; /* for the last two targets */
} dn_flag;

/* Ends with a row without a name. The first call must not race with another. */
const dn_flag *dn_flags(void);

enum { DN_MAX_FLAG_NAME = 64 };

/* Copies a name, with `joiner` for each dash and underscore. */
void dn_copy_flag_name(char to[DN_MAX_FLAG_NAME], const char *from, size_t length, char joiner);

/* A flag that was given is a member of one of the objects, under its name with underscores for
 * dashes, already checked for type and range. Flags that were not given are absent. */
typedef struct {
    const char *model;  /* or the action of `cache` */
    const char *prompt; /* or its text; or NULL */
    json_object *model_options, *sampling_options, *command_options;
    json_object *unhonoured; /* vLLM's flags that only get a verdict */
    dn_verdicts verdicts;
} dn_arguments;

/* Reads the words after a subcommand's name, the file of --config and the environment. `command` is
 * a DN_FOR_ bit. Parsing ends early at --help, with "help" among the command options. After a usage
 * error the verdicts have every refusal in full. Free `arguments` whatever the result. */
dunlin_status dn_parse_arguments(unsigned command, char *const *words, dn_arguments *arguments,
                                 dunlin_error *error);
void dn_arguments_free(dn_arguments *arguments);
/* Adds a usage error to the refusals, and gives DUNLIN_OK for it. So too for a file that cannot be
 * read, if there are refusals already. Any other status passes. */
dunlin_status dn_defer_refusal(dn_arguments *arguments, dunlin_status status,
                               const dunlin_error *error);

/* Whether a boolean command option is on. */
bool dn_option_on(const dn_arguments *arguments, const char *key);
/* For a switch that is on unless it is given as --no-NAME. */
bool dn_option_off(const dn_arguments *arguments, const char *key);
int64_t dn_option_integer(const dn_arguments *arguments, const char *key, int64_t fallback);

/* Reads one value of a flag's type. *value is NULL for a size of auto. `origin` names the flag or
 * the environment variable in messages. */
dunlin_status dn_parse_value(const dn_flag *flag, const char *origin, const char *text,
                             json_object **value, dunlin_error *error);

/* A small suffix is a power of 1000 and a capital one a power of 1024, as in vLLM. */
bool dn_parse_size(const char *text, int64_t *value);

/* Fills in what vLLM's environment variables say and the flags did not, and judges the others. */
dunlin_status dn_apply_environment(unsigned command, dn_arguments *arguments, dunlin_error *error);

/* A failure that the command line caused, and that gives exit status 2. */
#define DN_USAGE_FIELD "(usage)"
#define dn_fail_usage(error, ...) dn_fail_field(error, DN_USAGE_FIELD, __VA_ARGS__)

#endif
