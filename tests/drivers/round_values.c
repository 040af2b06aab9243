/* round_values ROUNDING WIDTH: rounds rows of floats from input to output. ROUNDING is a JSON
 * object with dn_rounding's fields; its type is "int8", "fp8" or "fp4". */
#include "base/json.h"
#include "quant/rounding.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static float number(json_object *fields, const char *key)
{
    return (float)json_object_get_double(dn_json_get(fields, key));
}

static dn_round_to type_named(const char *name)
{
    static const char *const names[] = {
        [DN_ROUND_INT8] = "int8", [DN_ROUND_FP8] = "fp8", [DN_ROUND_FP4] = "fp4"};
    for (dn_round_to type = DN_ROUND_INT8; name && type <= DN_ROUND_FP4; type++)
        if (strcmp(name, names[type]) == 0)
            return type;
    return DN_ROUND_NONE;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: round_values ROUNDING WIDTH\n", stderr);
        return 2;
    }
    json_object *fields;
    dn_json_parse(argv[1], strlen(argv[1]), "the rounding", &fields, NULL);
    dn_rounding rounding = {
        .type = type_named(json_object_get_string(dn_json_get(fields, "type"))),
        .scale = number(fields, "scale"),
        .zero = number(fields, "zero"),
        .group = (size_t)number(fields, "group"),
        .asymmetric = number(fields, "asymmetric") != 0,
        .power_of_two = number(fields, "power_of_two") != 0,
        .least_peak = number(fields, "least_peak"),
        .most_peak = number(fields, "most_peak"),
        .global_scale = number(fields, "global_scale"),
    };
    json_object_put(fields);

    size_t width = strtoul(argv[2], NULL, 10);
    float *row = calloc(width, sizeof *row);
    if (!row)
        return 1;
    while (fread(row, sizeof *row, width, stdin) == width) {
        dn_round_values(&rounding, row, width);
        fwrite(row, sizeof *row, width, stdout);
    }
    free(row);
    return 0;
}
