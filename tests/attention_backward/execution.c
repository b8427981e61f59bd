// How a call is run must not matter: in a graph, from many threads, or over and over.
#include <pthread.h>
#include <string.h>

#include "backward.h"

static void poison_gradients(const backward *b) {
  tensor_poison(&b->dq);
  tensor_poison(&b->dk);
  tensor_poison(&b->dv);
}

static void lengths_change_under_a_graph(const test_kernel *kernel) {
  const int capacity = kernel->emulated ? 300 : 5000, lengths[] = {16, capacity, 0, 129};
  backward_case c = backward_case_for(kernel, 0, 0);
  c.forward.name = "graph replay";
  c.forward.q = (attention_side){DENSE_USED, {20}, 0};
  c.forward.k = (attention_side){DENSE_USED, {capacity}, 0};
  backward b;
  if (!backward_begin(&b, kernel, &c)) return;
  backward_draw_given(&b);
  backward_upload(&b);
  attention_sequence *sequence = (attention_sequence *)b.problem.sequences;
  void *stream = gpu_stream_create(), *graph = NULL;
  for (int i = 0; i < COUNT_OF(lengths); i++) {
    sequence->k_length = lengths[i];
    sequence->q_length = i % 2 ? c.forward.q.lengths[0] : 3;
    gpu_upload(b.buffers.seqlens_k.data, &sequence->k_length, sizeof(int));
    gpu_upload(b.buffers.seqlens_q.data, &sequence->q_length, sizeof(int));
    poison_gradients(&b);
    gpu_finish();
    if (!graph) {
      gpu_capture_begin(stream);
      EXPECT_OK(backward_launch(&b, stream));
      graph = gpu_capture_end(stream);
    }
    gpu_graph_launch(graph, stream);
    backward_verify(&b);
  }
  gpu_graph_destroy(graph);
  gpu_stream_destroy(stream);
  backward_end(&b);
}

typedef struct {
  backward call;
  mk_stream stream;
  pthread_barrier_t *start;
  pthread_t thread;
  mk_status status;
} caller;

static void *call_when_all_are_ready(void *argument) {
  caller *self = argument;
  pthread_barrier_wait(self->start);
  self->status = backward_launch(&self->call, self->stream);
  return NULL;
}

// The calls' blocks compete for the device while they wait for their own kind.
static void first_calls_from_many_threads(const test_kernel *kernel) {
  enum { THREADS = 8 };
  static caller callers[THREADS];
  pthread_barrier_t start;
  test_kernel fresh = *kernel;
  int count = 0;
  case_assert(mk_create(&fresh.context, 0) == MK_OK, "%s", mk_last_error());
  for (int i = 0; i < THREADS; i++) {
    backward_case c = backward_case_for(kernel, 5 + i, (kernel->emulated ? 1 : 40) * tile_n(kernel) + i);
    c.forward.name = "first calls from threads";
    c.forward.q.storage = i % 2 ? PACKED : DENSE;
    c.deterministic = i % 4 < 2;
    callers[count] = (caller){.start = &start};
    if (!backward_begin(&callers[count].call, &fresh, &c)) continue;
    callers[count].stream = gpu_stream_create();
    backward_draw_given(&callers[count].call);
    backward_upload(&callers[count++].call);
  }
  gpu_finish();
  pthread_barrier_init(&start, NULL, count ? count : 1);
  for (int i = 0; i < count; i++) pthread_create(&callers[i].thread, NULL, call_when_all_are_ready, &callers[i]);
  for (int i = 0; i < count; i++) pthread_join(callers[i].thread, NULL);
  for (int i = 0; i < count; i++) {
    case_expect(callers[i].status == MK_OK, "thread %d: %s", i, mk_status_name(callers[i].status));
    backward_verify(&callers[i].call);
    backward_end(&callers[i].call);
    gpu_stream_destroy(callers[i].stream);
  }
  pthread_barrier_destroy(&start);
  mk_destroy(fresh.context);
}

// All the gradients' bytes, one tensor after another.
static char *download_gradients(const backward *b, size_t *bytes) {
  const tensor *gradients[] = {&b->dq, &b->dk, &b->dv, &b->dsinks};
  char *all = malloc(b->dq.bytes + b->dk.bytes + b->dv.bytes + b->dsinks.bytes);
  *bytes = 0;
  for (int i = 0; i < COUNT_OF(gradients); i++) {
    gpu_download(all + *bytes, gradients[i]->allocation, gradients[i]->bytes);
    *bytes += gradients[i]->bytes;
  }
  return all;
}

// Each dQ has many shares, so that their order shows. A round is two launches back to back that share a workspace.
static void deterministic_repeats_give_the_same_bits(const test_kernel *kernel) {
  int rounds = kernel->emulated ? 1 : kernel->thorough ? 50 : 5, n = tile_n(kernel);
  backward_case c = backward_case_for(kernel, 0, 0);
  c.forward.name = "repeats";
  c.forward.batch = kernel->emulated ? 1 : 8;
  c.forward.heads = 2;
  c.forward.q = (attention_side){PACKED, {16, 128, 32, 16, 70, 16, 16, 32}, 0};
  c.forward.k = (attention_side){PACKED, {4 * n, 9 * n, 16 * n, 5 * n, 8 * n, 24 * n, n, 12 * n}, 0};
  c.forward.sinks = c.deterministic = true;
  backward b;
  if (!backward_begin(&b, kernel, &c)) return;
  backward_run(&b);
  size_t bytes = 0;
  char *first = download_gradients(&b, &bytes);
  for (int round = 0; round < rounds && !case_any_failed(); round++) {
    poison_gradients(&b);
    EXPECT_OK(backward_launch(&b, NULL));
    EXPECT_OK(backward_launch(&b, NULL));
    char *again = download_gradients(&b, &bytes);
    case_expect(memcmp(first, again, bytes) == 0, "round %d differs from the first launch", round);
    free(again);
  }
  free(first);
  backward_end(&b);
}

BACKWARD_TEST(execution) {
  lengths_change_under_a_graph(kernel);
  first_calls_from_many_threads(kernel);
  deterministic_repeats_give_the_same_bits(kernel);
}
