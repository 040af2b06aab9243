#include "api/checkpoint.h"

#include <sys/stat.h>

void dn_stamp_tensors(dn_page_key *stamp, const dn_tensors *tensors)
{
    for (size_t i = 0; tensors && i < tensors->file_count; i++) {
        struct stat file = {0};
        fstat(tensors->files[i].fd, &file);
        int64_t facts[] = {file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
        *stamp = dn_page_key_extend(stamp, facts, sizeof facts);
    }
}

void dn_checkpoint_free(dn_checkpoint *checkpoint)
{
    dn_blueprint_free(&checkpoint->blueprint);
    dn_quantization_free(&checkpoint->quantization);
    dn_tensors_close(&checkpoint->tensors);
    dn_source_close(checkpoint->source);
    json_object_put(checkpoint->config.json);
}
