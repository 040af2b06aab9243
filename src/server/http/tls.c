#include "server/http/tls.h"

#include "base/file.h"

#include <gnutls/gnutls.h>
#include <gnutls/x509.h>
#include <string.h>

enum { MAX_PEM_BYTES = 4 << 20 };

static dunlin_status read_pem(const char *flag, const char *path, dn_buffer *text,
                              dunlin_error *error)
{
    dunlin_status status = dn_read_text(path, MAX_PEM_BYTES, text, error);
    if (status == DUNLIN_OK && (!text->data || !strstr(text->data, "-----BEGIN ")))
        status = dn_fail(error, DUNLIN_ERROR_INVALID, "%s is not in PEM format", path);
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "%s", flag);
    return status;
}

static gnutls_datum_t datum_of(const dn_buffer *text)
{
    return (gnutls_datum_t){(unsigned char *)text->data, (unsigned)text->length};
}

static dunlin_status check(gnutls_certificate_credentials_t trial, const dn_tls_files *files,
                           const char *key_path, const dn_tls *tls, dunlin_error *error)
{
    if (!strstr(tls->key.data, "PRIVATE KEY-----"))
        return dn_fail(error, DUNLIN_ERROR_INVALID, "%s has no private key; give --ssl-keyfile one",
                       key_path);
    if (strstr(tls->key.data, "BEGIN ENCRYPTED") || strstr(tls->key.data, "4,ENCRYPTED"))
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the key in %s has a password; give --ssl-keyfile one without", key_path);
    gnutls_datum_t certificate = datum_of(&tls->certificate), key = datum_of(&tls->key),
                   authorities = datum_of(&tls->authorities);
    int result =
        gnutls_certificate_set_x509_key_mem(trial, &certificate, &key, GNUTLS_X509_FMT_PEM);
    if (result < 0)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "cannot use --ssl-certfile %s with the key in %s: %s", files->certificate,
                       key_path, gnutls_strerror(result));
    if (files->authorities &&
        gnutls_certificate_set_x509_trust_mem(trial, &authorities, GNUTLS_X509_FMT_PEM) <= 0)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "--ssl-ca-certs: %s has no usable certificate",
                       files->authorities);
    return DUNLIN_OK;
}

dunlin_status dn_tls_load(const dn_tls_files *files, dn_tls *tls, dunlin_error *error)
{
    const char *key_path = files->key ? files->key : files->certificate;
    tls->clients = files->clients;
    DN_TRY(read_pem("--ssl-certfile", files->certificate, &tls->certificate, error));
    DN_TRY(read_pem("--ssl-keyfile", key_path, &tls->key, error));
    if (files->authorities)
        DN_TRY(read_pem("--ssl-ca-certs", files->authorities, &tls->authorities, error));
    gnutls_certificate_credentials_t trial;
    if (gnutls_certificate_allocate_credentials(&trial) < 0)
        return dn_fail_memory(error);
    dunlin_status status = check(trial, files, key_path, tls, error);
    gnutls_certificate_free_credentials(trial);
    return status;
}

void dn_tls_free(dn_tls *tls)
{
    dn_buffer_free(&tls->certificate);
    dn_buffer_free(&tls->key);
    dn_buffer_free(&tls->authorities);
}

unsigned dn_tls_daemon_options(const dn_tls *tls, struct MHD_OptionItem options[DN_TLS_OPTIONS])
{
    static char priorities[] = "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1";
    const struct MHD_OptionItem all[DN_TLS_OPTIONS] = {
        {MHD_OPTION_HTTPS_MEM_CERT, 0, tls->certificate.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, tls->key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, priorities},
        {tls->clients ? MHD_OPTION_HTTPS_MEM_TRUST : MHD_OPTION_END, 0, tls->authorities.data},
        {MHD_OPTION_END, 0, NULL},
    };
    memcpy(options, all, sizeof all);
    if (!tls->certificate.data)
        options[0].option = MHD_OPTION_END;
    return tls->certificate.data ? MHD_USE_TLS : 0;
}

/* 0 lets the handshake go on. */
static int verify_client(gnutls_session_t session)
{
    static unsigned char for_clients[] = GNUTLS_KP_TLS_WWW_CLIENT;
    gnutls_typed_vdata_st purpose = {GNUTLS_DT_KEY_PURPOSE_OID, for_clients, 0};
    unsigned faults = 0;
    int result = gnutls_certificate_verify_peers(session, &purpose, 1, &faults);
    return result < 0 || faults != 0 ? GNUTLS_E_CERTIFICATE_ERROR : 0;
}

static int verify_client_if_any(gnutls_session_t session)
{
    return gnutls_certificate_get_peers(session, &(unsigned){0}) ? verify_client(session) : 0;
}

void dn_tls_guard(const dn_tls *tls, struct MHD_Connection *http)
{
    if (tls->clients == DN_CLIENTS_UNASKED)
        return;
    bool is_required = tls->clients == DN_CLIENTS_REQUIRED;
    gnutls_session_t session =
        MHD_get_connection_info(http, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
    gnutls_certificate_server_set_request(session,
                                          is_required ? GNUTLS_CERT_REQUIRE : GNUTLS_CERT_REQUEST);
    gnutls_session_set_verify_function(session, is_required ? verify_client : verify_client_if_any);
}
