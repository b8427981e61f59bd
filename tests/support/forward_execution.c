// How a call is run must not matter: in a graph, from many threads, or over and over.
#include <pthread.h>
#include <string.h>

#include "support/forward.h"

static void lengths_change_under_a_graph(const test_kernel *kernel) {
  const int capacity = kernel->emulated ? 700 : 5000, lengths[] = {16, capacity, 0, 129};
  attention_case c = attention_case_for(kernel->info, 0, 0);
  c.name = "graph replay";
  c.heads = 2;
  c.q = (attention_side){DENSE_USED, {tile_m(kernel) + 2}, 0};
  c.k = (attention_side){DENSE_USED, {capacity}, 0};
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  forward_upload(&f);
  attention_sequence *sequence = (attention_sequence *)f.problem.sequences;
  mk_context *fresh = NULL; // so that the kernel is first loaded during the capture
  case_assert(mk_create(&fresh, 0) == MK_OK, "%s", mk_last_error());
  void *stream = gpu_stream_create(), *graph = NULL;
  for (int i = 0; i < COUNT_OF(lengths); i++) {
    sequence->k_length = lengths[i];
    sequence->q_length = i % 2 ? c.q.lengths[0] : 3;
    gpu_upload(f.buffers.seqlens_k.data, &sequence->k_length, sizeof(int));
    gpu_upload(f.buffers.seqlens_q.data, &sequence->q_length, sizeof(int));
    tensor_poison(&f.buffers.out);
    tensor_poison(&f.buffers.lse);
    gpu_finish();
    if (!graph) {
      gpu_capture_begin(stream);
      EXPECT_OK(forward_launch(&f, fresh, stream));
      graph = gpu_capture_end(stream);
    }
    gpu_graph_launch(graph, stream);
    forward_verify(&f);
  }
  gpu_graph_destroy(graph);
  gpu_stream_destroy(stream);
  mk_destroy(fresh);
  forward_end(&f);
}

typedef struct {
  forward call;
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
  self->status = forward_launch(&self->call, self->context, self->stream);
  return NULL;
}

static void first_calls_from_many_threads(const test_kernel *kernel) {
  enum { THREADS = 8 };
  static caller callers[THREADS];
  pthread_barrier_t start;
  mk_context *fresh = NULL;
  if (!case_begin("first calls from %d threads", THREADS)) return;
  case_assert(mk_create(&fresh, 0) == MK_OK, "%s", mk_last_error());
  pthread_barrier_init(&start, NULL, THREADS);
  for (int i = 0; i < THREADS; i++) {
    attention_case c = attention_case_for(kernel->info, 20 + i, 30 + 20 * i);
    c.q.storage = i % 2 ? PACKED : DENSE;
    callers[i] = (caller){.call = {.kernel = kernel, .spec = c, .problem = attention_inputs(&c)},
                          .context = fresh,
                          .stream = gpu_stream_create(),
                          .start = &start};
    forward_upload(&callers[i].call);
  }
  gpu_finish();
  for (int i = 0; i < THREADS; i++) pthread_create(&callers[i].thread, NULL, call_when_all_are_ready, &callers[i]);
  for (int i = 0; i < THREADS; i++) pthread_join(callers[i].thread, NULL);
  for (int i = 0; i < THREADS; i++) {
    case_expect(callers[i].status == MK_OK, "thread %d: %s", i, mk_status_name(callers[i].status));
    forward_verify(&callers[i].call);
    forward_end(&callers[i].call);
    gpu_stream_destroy(callers[i].stream);
  }
  pthread_barrier_destroy(&start);
  mk_destroy(fresh);
}

// Each round is two launches back to back that share a workspace, since the second may start during the first.
static void repeats_give_the_same_bits(const test_kernel *kernel) {
  int rounds = kernel->emulated || !kernel->thorough ? 1 : 50;
  attention_case c = attention_case_for(kernel->info, 0, 0);
  c.name = "repeats";
  c.batch = kernel->emulated ? 2 : 8;
  c.heads = kernel->emulated ? 2 : 16;
  c.q = c.k = (attention_side){PACKED, {128, 256, 128, 256, 256, 128, 128, 256}, 0};
  c.causal = true;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  forward_run(&f);
  const tensor *out = &f.buffers.out;
  char *first = malloc(out->bytes), *again = malloc(out->bytes);
  gpu_download(first, out->allocation, out->bytes);
  for (int round = 0; round < rounds && !case_any_failed(); round++) {
    tensor_poison(out);
    EXPECT_OK(forward_launch(&f, kernel->context, NULL));
    EXPECT_OK(forward_launch(&f, kernel->context, NULL));
    gpu_download(again, out->allocation, out->bytes);
    case_expect(memcmp(first, again, out->bytes) == 0, "round %d differs from the first launch", round);
  }
  free(first);
  free(again);
  forward_end(&f);
}

// The second call's queries are the first one's output, which it must not read early.
static void a_call_waits_for_the_one_before(const test_kernel *kernel) {
  attention_case c = attention_case_for(kernel->info, 40, 8 * tile_n(kernel));
  c.name = "chained calls";
  c.v_head_dim = c.head_dim = c.head_dim < c.v_head_dim ? c.head_dim : c.v_head_dim;
  c.scale = 0.5f;
  forward first, second;
  if (c.out_dtype != c.q_dtype || c.q_dtype == MK_F32 || !forward_begin(&first, kernel, &c)) return;
  c.k.lengths[0] = 30;
  second = (forward){.kernel = kernel, .spec = c, .problem = attention_inputs(&c)};
  forward_upload(&first);
  forward_upload(&second);
  second.buffers.desc.q = first.buffers.desc.out;
  EXPECT_OK(forward_launch(&first, kernel->context, NULL));
  EXPECT_OK(forward_launch(&second, kernel->context, NULL));
  forward_verify(&first);
  array_free(&second.problem.q);
  second.problem.q = tensor_download("out", &first.buffers.out);
  forward_verify(&second);
  forward_end(&first);
  forward_end(&second);
}

void check_execution(const test_kernel *kernel) {
  lengths_change_under_a_graph(kernel);
  first_calls_from_many_threads(kernel);
  repeats_give_the_same_bits(kernel);
  a_call_waits_for_the_one_before(kernel);
}
