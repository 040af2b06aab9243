/* Reads the input as torch.save's archive and as a bare pickle, and touches the far corner of any
 * tensor that is accepted. */
#include "checkpoint/torch/file.h"
#include "fuzz.h"

static void touch_tensor(const dn_torch_file *file, const dn_pickle_value *value)
{
    dn_torch_tensor tensor;
    if (dn_torch_read_tensor(file, value, &tensor, NULL) != DUNLIN_OK)
        return;
    size_t last = 0;
    for (size_t axis = 0; axis < tensor.rank; axis++) {
        if (tensor.shape[axis] == 0)
            return;
        last += (tensor.shape[axis] - 1) * tensor.strides[axis];
    }
    dn_torch_element(&tensor, 0);
    dn_torch_element(&tensor, last);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    dunlin_error error;
    dn_torch_file file;
    if (dn_torch_open(data, size, &file, &error) == DUNLIN_OK) {
        const dn_pickle_value *root = file.pickle.root;
        touch_tensor(&file, root);
        for (size_t i = 0; i < root->count; i++)
            touch_tensor(&file, root->items[i]);
    }
    dn_torch_close(&file);

    dn_pickle pickle;
    dn_pickle_read(data, size, &pickle, &error);
    dn_pickle_free(&pickle);
    return 0;
}
