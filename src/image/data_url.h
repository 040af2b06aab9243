/* Files as data: URLs, in base64. The declared type means nothing here. */
#ifndef DUNLIN_IMAGE_DATA_URL_H
#define DUNLIN_IMAGE_DATA_URL_H

#include "base/span.h"

bool dn_is_data_url(dn_text_span url);
/* Release *bytes with free(), after a failure too. */
dunlin_status dn_data_url_read(dn_text_span url, uint8_t **bytes, size_t *size,
                               dunlin_error *error);
void dn_data_url_write(dn_buffer *url, dn_text_span file);

#endif
