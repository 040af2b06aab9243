/* GET /: the chat page, whose files in page/ are compiled in. They hold no secret, and the page
 * asks for the key itself. */
#include "server/routes/routes.h"

static const unsigned char html[] = {
#include <index.html.inc>
};
static const unsigned char style[] = {
#include <chat.css.inc>
};
static const unsigned char markdown[] = {
#include <markdown.js.inc>
};
static const unsigned char script[] = {
#include <chat.js.inc>
};

/* Even if text did become markup, it could run nothing and reach no other host. */
static const char POLICY[] = "default-src 'none'; script-src 'self'; style-src 'self'; "
                             "connect-src 'self'; img-src data:; base-uri 'none'; "
                             "form-action 'none'; frame-ancestors 'none'";

static dunlin_status send_file(dn_call *call, dunlin_error *error)
{
    (void)error;
    dn_buffer_append(&call->reply, call->route->file, call->route->file_bytes);
    return DUNLIN_OK;
}

#define PAGE_FILE(path_, bytes, type)                                                              \
    {                                                                                              \
        .path = (path_), .handle = send_file, .content_type = type "; charset=utf-8",              \
        .content_policy = POLICY, .file = (bytes), .file_bytes = sizeof(bytes),                    \
        .needs_no_key = true                                                                       \
    }

const dn_route dn_route_page = PAGE_FILE("/", html, "text/html");
const dn_route dn_route_page_style = PAGE_FILE("/chat.css", style, "text/css");
const dn_route dn_route_page_markdown = PAGE_FILE("/markdown.js", markdown, "text/javascript");
const dn_route dn_route_page_script = PAGE_FILE("/chat.js", script, "text/javascript");
