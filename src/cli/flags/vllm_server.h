/* The flags of vLLM's server and batch runner, and its variables, as of 0.32, that Dunlin does not
 * honour. Those of its engine are the library's. */
#ifndef DUNLIN_CLI_FLAGS_VLLM_SERVER_H
#define DUNLIN_CLI_FLAGS_VLLM_SERVER_H

#include "api/vllm/verdicts.h"

extern const dn_vllm_setting dn_vllm_server_flags[], dn_vllm_batch_flags[];
/* vLLM's other variables tune its kernels, processes and logs. */
extern const dn_vllm_setting dn_vllm_variables[];

#endif
