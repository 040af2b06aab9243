/* An input is up to four texts between NULs: a request's body, modules.json, and the settings of
 * its stages and of the library. A tiny random BERT is opened with those files, and the body goes
 * to each route that pools. A reply must be JSON, and a refusal must give a reason. */
#include "fuzz.h"
#include "server/lifecycle.h"
#include "server/routes/routes.h"

#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static char folder[] = "/tmp/dunlin-fuzz-XXXXXX";
static const char *const FILES[] = {"config.json",
                                    "vocab.txt",
                                    "tokenizer_config.json",
                                    "modules.json",
                                    "stage/config.json",
                                    "sentence_bert_config.json",
                                    "config_sentence_transformers.json",
                                    "stage"};
enum { MODULES = 3, STAGE, TEXT_SETTINGS, MODEL_SETTINGS, STAGE_FOLDER, MOST_BYTES = 2048 };

static const char *path_of(size_t file)
{
    static char path[96];
    snprintf(path, sizeof path, "%s/%s", folder, FILES[file]);
    return path;
}

static void remove_folder(void)
{
    for (size_t i = 0; i < DN_COUNT(FILES); i++)
        remove(path_of(i));
    rmdir(folder);
}

/* An empty text leaves no file. */
static void put(size_t file, const char *text)
{
    unlink(path_of(file));
    if (!*text)
        return;
    FILE *stream = fopen(path_of(file), "w");
    require(stream && fputs(text, stream) >= 0 && fclose(stream) == 0);
}

static void make_folder(void)
{
    require(mkdtemp(folder) && mkdir(path_of(STAGE_FOLDER), 0700) == 0);
    atexit(remove_folder);
    put(0, "{\"model_type\": \"bert\", \"vocab_size\": 8, \"hidden_size\": 16, "
           "\"intermediate_size\": 16, \"num_hidden_layers\": 1, \"num_attention_heads\": 1, "
           "\"max_position_embeddings\": 40}");
    put(1, "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n##a\n");
    put(2, "{\"tokenizer_class\": \"BertTokenizer\", \"chat_template\": "
           "\"{% for m in messages %}{{ m.content }} {% endfor %}\"}");
}

static void run_call(dn_service *service, const dn_route *route, const char *body)
{
    dn_call call = dn_call_new(service, route, false);
    dn_call_start(&call, body, strlen(body));
    while (!call.done) {
        poll(&(struct pollfd){dunlin_request_fd(dn_call_open_request(&call, 0)), POLLIN}, 1, -1);
        dn_call_advance(&call, 0);
    }
    json_object *reply;
    require(dn_json_read(&(dn_json_reader){.strict = true}, call.reply.data, call.reply.length,
                         "the reply", &reply, NULL) == DUNLIN_OK);
    json_object_put(reply);
    dn_call_free(&call);
    require(service->queued == 0);
}

static void serve(const char *body)
{
    static const dn_route *const routes[] = {&dn_route_embeddings, &dn_route_classify,
                                             &dn_route_pooling, &dn_route_score, &dn_route_rerank};
    static const char options[] =
        "{\"load_format\": \"dummy\", \"device\": \"cpu\", \"threads\": 1,"
        "\"max_num_seqs\": 2, \"max_num_batched_tokens\": 40}";
    dn_service service = {.settings = {.root = "m", .max_queued = 8}};
    dunlin_error error = {0};
    if (dunlin_open(folder, options, &service.model, &error) != DUNLIN_OK) {
        require(*error.message);
        return;
    }
    require(dn_service_prepare(&service, NULL) == DUNLIN_OK);
    for (size_t i = 0; i < DN_COUNT(routes); i++)
        run_call(&service, routes[i], body);
    dn_response_store_free(service.responses);
    dunlin_close(service.model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool has_folder;
    if (!has_folder)
        make_folder();
    has_folder = true;
    char texts[MOST_BYTES + 4] = "";
    memcpy(texts, data, size < MOST_BYTES ? size : MOST_BYTES);
    const char *text = texts;
    for (size_t file = MODULES; file <= TEXT_SETTINGS; file++)
        put(file, text += strlen(text) + 1);
    put(MODEL_SETTINGS, text);
    serve(texts);
    return 0;
}
