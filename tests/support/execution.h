// Ways to run a call that must not change its result: from a graph, from many threads, or over and over.
#pragma once

#include "support/kernels.h"
#include "support/tensor.h"

// Launches a call that is uploaded already.
typedef mk_status launcher(const void *call, mk_context *context, mk_stream stream);

typedef struct {
  mk_context *context; // a new one, so that the kernel is first loaded during the capture
  void *stream, *graph;
} recording;

recording record_call(launcher *launch, const void *call);
// Starts once all uploads are done.
void replay(const recording *r);
void recording_free(const recording *r);

// Launches the calls at one moment, each from its own thread and on its own stream, as the first of a new context.
// Waits for them.
void launch_from_threads(launcher *launch, const void *calls, size_t call_bytes, int count);

// The call has run once. Each round is two launches back to back that share a workspace, since the second may start
// during the first. `outputs` ends in NULL.
void expect_same_bits(launcher *launch, const void *call, const tensor *const *outputs, int rounds);
