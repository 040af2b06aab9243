#include "image/data_url.h"

#include "base/interrupt.h"
#include "base/numbers.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <strings.h>

enum { PIECE_BYTES = 12 << 10, PIECE_CHARACTERS = PIECE_BYTES / 3 * 4 };

static const char scheme[] = "data:", encoding[] = ";base64,";

bool dn_is_data_url(dn_text_span url)
{
    return url.length >= strlen(scheme) && strncasecmp(url.data, scheme, strlen(scheme)) == 0;
}

static dunlin_status decode(EVP_ENCODE_CTX *decoder, dn_text_span text, uint8_t *bytes,
                            size_t *size, dunlin_error *error)
{
    bool is_valid = !memchr(text.data, '-', text.length); /* which OpenSSL takes for the end */
    int written = 0;
    EVP_DecodeInit(decoder);
    for (size_t at = 0; is_valid && at < text.length; at += PIECE_CHARACTERS) {
        DN_TRY(dn_interrupt_check(error));
        is_valid =
            EVP_DecodeUpdate(decoder, bytes + *size, &written, (const uint8_t *)text.data + at,
                             (int)dn_min(text.length - at, PIECE_CHARACTERS)) >= 0;
        *size += (size_t)written;
    }
    if (!is_valid || EVP_DecodeFinal(decoder, bytes + *size, &written) < 0)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the data: URL is cut short, or is not valid base64");
    *size += (size_t)written;
    return DUNLIN_OK;
}

dunlin_status dn_data_url_read(dn_text_span url, uint8_t **bytes, size_t *size, dunlin_error *error)
{
    *bytes = NULL;
    *size = 0;
    const char *comma = dn_is_data_url(url) ? memchr(url.data, ',', url.length) : NULL;
    size_t start = comma ? (size_t)(comma + 1 - url.data) : 0;
    if (start < strlen(encoding) ||
        strncasecmp(url.data + start - strlen(encoding), encoding, strlen(encoding)) != 0)
        return dn_fail(
            error, DUNLIN_ERROR_INVALID,
            "the image must be a data: URL in base64, such as data:image/png;base64,...");
    dn_text_span text = dn_subspan(url, start, url.length);
    *bytes = malloc(text.length / 4 * 3 + 3);
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    dunlin_status status =
        *bytes && decoder ? decode(decoder, text, *bytes, size, error) : dn_fail_memory(error);
    EVP_ENCODE_CTX_free(decoder);
    return status;
}

void dn_data_url_write(dn_buffer *url, dn_text_span file)
{
    dn_buffer_printf(url, "%s%s", scheme, encoding);
    for (size_t at = 0; at < file.length; at += PIECE_BYTES) {
        uint8_t text[PIECE_CHARACTERS + 1];
        int length = EVP_EncodeBlock(text, (const uint8_t *)file.data + at,
                                     (int)dn_min(file.length - at, PIECE_BYTES));
        dn_buffer_append(url, text, (size_t)length);
    }
}
