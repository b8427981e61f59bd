#include "support/execution.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "support/gpu.h"

static mk_context *new_context(void) {
  mk_context *context = NULL;
  case_assert(mk_create(&context, 0) == MK_OK, "%s", mk_last_error());
  return context;
}

recording record_call(launcher *launch, const void *call) {
  recording r = {.context = new_context(), .stream = gpu_stream_create()};
  gpu_finish();
  gpu_capture_begin(r.stream);
  EXPECT_OK(launch(call, r.context, r.stream));
  r.graph = gpu_capture_end(r.stream);
  return r;
}

void replay(const recording *r) {
  gpu_finish();
  gpu_graph_launch(r->graph, r->stream);
}

void recording_free(const recording *r) {
  gpu_graph_destroy(r->graph);
  gpu_stream_destroy(r->stream);
  mk_destroy(r->context);
}

typedef struct {
  launcher *launch;
  const void *call;
  mk_context *context;
  mk_stream stream;
  pthread_barrier_t *start;
  pthread_t thread;
  mk_status status;
} caller;

// The thread has no current CUDA context.
static void *call_when_all_are_ready(void *argument) {
  caller *self = argument;
  pthread_barrier_wait(self->start);
  self->status = self->launch(self->call, self->context, self->stream);
  return NULL;
}

void launch_from_threads(launcher *launch, const void *calls, size_t call_bytes, int count) {
  if (count == 0) return;
  mk_context *context = new_context();
  caller *callers = calloc(count, sizeof *callers);
  pthread_barrier_t start;
  pthread_barrier_init(&start, NULL, count);
  for (int i = 0; i < count; i++)
    callers[i] = (caller){launch, (const char *)calls + i * call_bytes, context, gpu_stream_create(), .start = &start};
  gpu_finish();
  for (int i = 0; i < count; i++) pthread_create(&callers[i].thread, NULL, call_when_all_are_ready, &callers[i]);
  for (int i = 0; i < count; i++) pthread_join(callers[i].thread, NULL);
  gpu_finish();
  for (int i = 0; i < count; i++) {
    case_expect(callers[i].status == MK_OK, "thread %d: %s", i, mk_status_name(callers[i].status));
    gpu_stream_destroy(callers[i].stream);
  }
  pthread_barrier_destroy(&start);
  free(callers);
  mk_destroy(context);
}

// All their bytes, one tensor after another.
static char *download_all(const tensor *const *tensors, size_t *bytes) {
  char *all = NULL;
  for (*bytes = 0; *tensors; *bytes += (*tensors++)->bytes) {
    all = realloc(all, *bytes + (*tensors)->bytes);
    gpu_download(all + *bytes, (*tensors)->allocation, (*tensors)->bytes);
  }
  return all;
}

void expect_same_bits(launcher *launch, const void *call, const tensor *const *outputs, int rounds) {
  size_t bytes = 0;
  char *first = download_all(outputs, &bytes);
  for (int round = 0; round < rounds && !case_any_failed(); round++) {
    for (const tensor *const *output = outputs; *output; output++) tensor_poison(*output);
    EXPECT_OK(launch(call, test_context(), NULL));
    EXPECT_OK(launch(call, test_context(), NULL));
    char *again = download_all(outputs, &bytes);
    case_expect(memcmp(first, again, bytes) == 0, "round %d differs from the first launch", round);
    free(again);
  }
  free(first);
}
