#include "checkpoint/gguf/types.h"

#include "base/error.h"

#include <string.h>

static const dn_gguf_type TYPES[] = {
    [0] = {"F32", 1, 4},
    [1] = {"F16", 1, 2},
    [2] = {"Q4_0", 32, 18},
    [3] = {"Q4_1", 32, 20},
    [6] = {"Q5_0", 32, 22},
    [7] = {"Q5_1", 32, 24},
    [8] = {"Q8_0", 32, 34},
    [9] = {"Q8_1"},
    [10] = {"Q2_K", 256, 84},
    [11] = {"Q3_K", 256, 110},
    [12] = {"Q4_K", 256, 144},
    [13] = {"Q5_K", 256, 176},
    [14] = {"Q6_K", 256, 210},
    [15] = {"Q8_K"},
    [16] = {"IQ2_XXS"},
    [17] = {"IQ2_XS"},
    [18] = {"IQ3_XXS"},
    [19] = {"IQ1_S"},
    [20] = {"IQ4_NL", 32, 18},
    [21] = {"IQ3_S"},
    [22] = {"IQ2_S"},
    [23] = {"IQ4_XS", 256, 136},
    [24] = {"I8"},
    [25] = {"I16"},
    [26] = {"I32"},
    [27] = {"I64"},
    [28] = {"F64"},
    [29] = {"IQ1_M"},
    [30] = {"BF16", 1, 2},
    [34] = {"TQ1_0"},
    [35] = {"TQ2_0"},
    [39] = {"MXFP4", 32, 17},
    [40] = {"NVFP4"},
    [41] = {"Q1_0"},
};

const dn_gguf_type *dn_gguf_type_numbered(uint64_t number)
{
    return number < DN_COUNT(TYPES) && TYPES[number].name ? &TYPES[number] : NULL;
}

const dn_gguf_type *dn_gguf_type_named(const char *name)
{
    for (size_t i = 0; i < DN_COUNT(TYPES); i++)
        if (TYPES[i].name && strcmp(TYPES[i].name, name) == 0)
            return &TYPES[i];
    return NULL;
}
