/* Streams, events and graphs. With an even seed, work runs as late as it may: when the host waits
 * for it. With an odd seed it runs as it is queued. */
#ifndef DUNLIN_TESTS_CUDA_EMULATOR_STREAMS_H
#define DUNLIN_TESTS_CUDA_EMULATOR_STREAMS_H

#include <stdbool.h>

/* Runs all that is queued in the current context. */
void emu_finish_streams(void);
/* If this thread is capturing, says that `call` may not be made, and spoils the capture. */
bool emu_forbid_in_capture(const char *call);

#endif
