/* The limits of the server and of batches. docs/limits.md lists them. */
#ifndef DUNLIN_SERVER_BOUNDS_H
#define DUNLIN_SERVER_BOUNDS_H

enum {
    DN_MAX_HEADER_BYTES = 64 << 10,
    DN_MAX_REQUEST_ID_BYTES = 256,
    DN_MAX_BODY_BYTES = 64 << 20,
    DN_MAX_IMAGES_BODY_BYTES = 256 << 20, /* when the model takes images */
    DN_MAX_EMBEDS_BODY_BYTES = 512 << 20, /* when prompt embeddings are enabled */
    /* json-c takes about 70 bytes for a value and 900 for an object, however short their text. */
    DN_MAX_JSON_VALUES = 4 << 20,
    DN_MAX_JSON_CONTAINERS = 256 << 10,
    DN_MAX_UNREAD_BYTES =
        256 << 20, /* of all bodies not yet prepared; at least two bodies' worth */
    DN_MAX_PROMPTS = 1024,
    DN_MAX_CHOICES = 4096,
    DN_MAX_POOLED_INPUTS = 64 << 10,
    DN_MAX_POOLED_VALUES = 16 << 20, /* which as text are about DN_MAX_REPLY_BYTES */
    DN_MAX_EMBEDDING_FLOATS = 256 << 20,
    DN_MAX_REPLY_BYTES = 256 << 20,
    DN_MAX_STORED_RESPONSES = 10000,
    DN_MAX_STORED_BYTES = 256 << 20,
    DN_MAX_UNSENT_BYTES = 256 << 10, /* a stream pauses when its client is this far behind */
    DN_KEEP_ALIVE_S = 3,             /* a stream that is silent this long gets a comment */

    /* Images' files: of one request, and of all that are unfinished. */
    DN_MAX_REQUEST_IMAGES_MIB = 192,
    DN_MAX_HELD_IMAGES_MIB = 2048,
    DN_MAX_FETCH_REDIRECTS = 10,
    DN_FETCH_SILENCE_S = 10,
    DN_FETCH_TIMEOUT_S = 60, /* for all of a request's images */

    DN_DEFAULT_MAX_QUEUED = 4096,
    DN_DEFAULT_IDLE_TIMEOUT_S = 300,
    DN_DEFAULT_SHUTDOWN_TIMEOUT_S = 30,
};

#endif
