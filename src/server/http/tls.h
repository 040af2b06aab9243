/* HTTPS, through libmicrohttpd's GnuTLS. */
#ifndef DUNLIN_SERVER_HTTP_TLS_H
#define DUNLIN_SERVER_HTTP_TLS_H

#include "base/buffer.h"

#include <microhttpd.h>

/* The values of --ssl-cert-reqs. */
typedef enum { DN_CLIENTS_UNASKED, DN_CLIENTS_OPTIONAL, DN_CLIENTS_REQUIRED } dn_client_check;

typedef struct {
    const char *certificate, *key, *authorities; /* the last two may be NULL */
    dn_client_check clients;
} dn_tls_files;

/* Texts in PEM. Without a certificate, there is no TLS. */
typedef struct {
    dn_buffer certificate, key, authorities;
    dn_client_check clients;
} dn_tls;

/* Reads and checks the files, so that a fault shows before the model loads. Start from {0}, and
 * free it after a failure too. */
dunlin_status dn_tls_load(const dn_tls_files *files, dn_tls *tls, dunlin_error *error);
void dn_tls_free(dn_tls *tls);

enum { DN_TLS_OPTIONS = 5 };

/* Fills in a list for MHD_OPTION_ARRAY, and gives the daemon's flag. */
unsigned dn_tls_daemon_options(const dn_tls *tls, struct MHD_OptionItem options[DN_TLS_OPTIONS]);
/* Before a connection's handshake. The library asks for clients' certificates, but checks none. */
void dn_tls_guard(const dn_tls *tls, struct MHD_Connection *http);

#endif
