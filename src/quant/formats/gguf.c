/* A GGUF file, whose config lists the type of each matrix. quant/blocks.h has those. */
#include "quant/formats/format.h"

void dn_read_gguf(dn_quantization *quantization)
{
    dn_field_require(&quantization->fields, "tensor_types");
    quantization->block_types = dn_field_object(&quantization->fields, "tensor_types");
}
