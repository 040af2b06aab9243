#include "cli/measure/profile.h"

#include "cli/objects.h"

#include <stdio.h>
#include <string.h>

dunlin_status dn_take_profile(dunlin_model *model, json_object **profile, dunlin_error *error)
{
    char *text;
    DN_TRY(dunlin_take_profile(model, &text, error));
    json_object_put(*profile);
    dunlin_status status = dn_json_parse(text, strlen(text), "the profile", profile, error);
    dunlin_free(text);
    return status;
}

void dn_print_profile(const char *phase, json_object *profile)
{
    double all_ns = 0;
    json_object_iter entry;
    json_object_object_foreachC(profile, entry)
    {
        all_ns += dn_object_number(entry.val, "nanoseconds");
    }
    printf("\n%-18s%10s%8s%8s%9s\n", phase, "ms", "share", "GB/s", "GFLOP/s");
    json_object_object_foreachC(profile, entry)
    {
        double ns = dn_object_number(entry.val, "nanoseconds");
        double flops = dn_object_number(entry.val, "flops");
        if (ns == 0)
            continue;
        printf("  %-16s%10.1f%7.1f%%", entry.key, ns / 1e6, 100 * ns / all_ns);
        if (flops > 0)
            printf("%8.1f%9.1f", dn_object_number(entry.val, "bytes") / ns, flops / ns);
        putchar('\n');
    }
}
