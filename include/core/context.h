/* A context: one GPU, and the CUDA context in which a call runs. */
#pragma once

#include "dispatch.h"
#include "driver.h"

#include <stdlib.h>

typedef struct mki_loaded {
  void *library; /* in the embedded form */
  void *kernel;
  bool can_overlap; /* compiled with the instructions that let it start during the previous launch */
} mki_loaded;

struct mk_context {
  mki_driver driver;
  int cuda_device;
  void *primary_context;
  mk_options options;
  mk_device device;
  mki_loaded **loaded; /* by row; each is set once, atomically */
};

/* Makes the GPU current. Any CUDA context on it that is current already stays, since a NULL stream is that context's.
 * Another stream takes its launches to its own context, whichever is current. mki_leave undoes this. */
static inline mk_status mki_enter(const mk_context *context, bool *pushed) {
  int current_device = 0;
  *pushed = context->driver.CtxGetDevice(&current_device) != 0 || current_device != context->cuda_device;
  return *pushed ? MKI_CUDA(&context->driver, CtxPushCurrent_v2, context->primary_context) : MK_OK;
}

static inline mk_status mki_leave(const mk_context *context, bool pushed, mk_status status) {
  void *popped = NULL;
  if (pushed) context->driver.CtxPopCurrent_v2(&popped);
  return status;
}

/* The driver's name for a caller's stream. */
static inline mk_stream mki_stream(const mk_context *context, mk_stream stream) {
  return !stream && context->options.per_thread_stream ? MKI_CU_STREAM_PER_THREAD : stream;
}
