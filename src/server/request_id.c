#include "server/request_id.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

dn_request_id dn_request_id_draw(void)
{
    dn_request_id id = {"unknown"};
    uint64_t bits[2];
    if (getrandom(bits, sizeof bits, 0) == (ssize_t)sizeof bits)
        snprintf(id.text, sizeof id.text, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    return id;
}

void dn_request_id_offer(dn_request_id *id, const char *text, size_t length)
{
    if (id->is_clients || length == 0 || length > DN_MAX_REQUEST_ID_BYTES)
        return;
    for (size_t i = 0; i < length; i++)
        if (text[i] < ' ' || text[i] > '~')
            return;
    snprintf(id->text, sizeof id->text, "%.*s", (int)length, text);
    id->is_clients = true;
}
