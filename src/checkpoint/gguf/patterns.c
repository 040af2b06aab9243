#include "checkpoint/gguf/patterns.h"

#include "base/error.h"
#include "base/words.h"

#define ENDINGS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define BLANKS "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WORDS(digits) ENDINGS "|" LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*" BLANKS
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CASED_WORDS(ending, digits)                                                                \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits                 \
               "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" BLANKS
#define GPT2 "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

static const dn_gguf_splitting SPLITTINGS[] = {
    {"gpt-2|phi-2|granite-docling", {GPT2}},
    {"smollm|starcoder|refact|command-r", {"\\p{N}", GPT2}},
    {"llama-bpe|llama3|llama-v3|falcon3|pixtral", {WORDS("\\p{N}{1,3}")}, true, true},
    {"dbrx|smaug-bpe", {WORDS("\\p{N}{1,3}")}},
    {"glm4", {WORDS("\\p{N}{1,3}")}, true},
    {"qwen2|deepseek-r1-qwen", {WORDS("\\p{N}")}, .composes = true},
    {"qwen35",
     {ENDINGS "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" BLANKS},
     .composes = true},
    {"tekken", {CASED_WORDS("", "\\p{N}")}, true, true},
    {"gpt-4o|llama4|minimax-m2", {CASED_WORDS(ENDINGS "?", "\\p{N}{1,3}")}},
};

const dn_gguf_splitting *dn_gguf_splitting_named(const char *name)
{
    for (size_t i = 0; i < DN_COUNT(SPLITTINGS); i++)
        if (dn_among(SPLITTINGS[i].names, name))
            return &SPLITTINGS[i];
    return NULL;
}
