/* Asks a model two questions in one batch, and prints the answers as they are written.
 *
 *     cc examples/generate.c $(pkg-config --cflags --libs dunlin) -o generate
 *     ./generate HuggingFaceTB/SmolLM2-135M-Instruct
 */
#include <dunlin.h>

#include <stdio.h>
#include <stdlib.h>

#define CHAT(question) "{\"messages\": [{\"role\": \"user\", \"content\": \"" question "\"}]}"

enum { CHAT_COUNT = 2 };
static const char *const CHATS[CHAT_COUNT] = {CHAT("What is the capital of France?"),
                                              CHAT("What is the capital of Japan?")};
static const char SAMPLING[] = "{\"temperature\": 0, \"max_tokens\": 32}";

static dunlin_status print_answer(dunlin_request *request, dunlin_error *error)
{
    const dunlin_output *output;
    dunlin_status status;
    while ((status = dunlin_next(request, -1, &output, error)) == DUNLIN_OK && output) {
        fwrite(output->text, 1, output->text_length, stdout);
        fflush(stdout);
    }
    putchar('\n');
    dunlin_release(request);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s MODEL\n", argv[0]);
        return 2;
    }
    dunlin_model *model;
    dunlin_request *requests[CHAT_COUNT];
    dunlin_error error;
    dunlin_status status = dunlin_open(argv[1], "{\"max_model_len\": 256}", &model, &error);

    /* Requests run together from the moment they are submitted, so the second answer is being
     * written while the first is printed. */
    for (size_t i = 0; status == DUNLIN_OK && i < CHAT_COUNT; i++)
        status = dunlin_submit_chat(model, CHATS[i], SAMPLING, &requests[i], &error);
    for (size_t i = 0; status == DUNLIN_OK && i < CHAT_COUNT; i++)
        status = print_answer(requests[i], &error);

    if (status != DUNLIN_OK)
        fprintf(stderr, "%s\n", error.message);
    dunlin_close(model); /* with any request that is left */
    return status == DUNLIN_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
