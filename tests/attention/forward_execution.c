// How a call is run must not matter: in a graph, from many threads, or over and over.
#include "attention/forward.h"
#include "support/execution.h"

static mk_status launch(const void *call, mk_context *context, mk_stream stream) {
  return forward_launch(call, context, stream);
}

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
  const recording graph = record_call(launch, &f);
  for (int i = 0; i < COUNT_OF(lengths); i++) {
    attention_buffers_use(&f.buffers, &f.problem, i % 2 ? c.q.lengths[0] : 3, lengths[i]);
    tensor_poison(&f.buffers.out);
    tensor_poison(&f.buffers.lse);
    replay(&graph);
    forward_verify(&f);
  }
  recording_free(&graph);
  forward_end(&f);
}

static void first_calls_from_many_threads(const test_kernel *kernel) {
  enum { THREADS = 8 };
  static forward calls[THREADS];
  if (!case_begin("first calls from %d threads", THREADS)) return;
  for (int i = 0; i < THREADS; i++) {
    attention_case c = attention_case_for(kernel->info, 20 + i, 30 + 20 * i);
    c.q.storage = i % 2 ? PACKED : DENSE;
    calls[i] = (forward){.kernel = kernel, .spec = c, .problem = attention_inputs(&c)};
    forward_upload(&calls[i]);
  }
  launch_from_threads(launch, calls, sizeof *calls, THREADS);
  for (int i = 0; i < THREADS; i++) {
    forward_verify(&calls[i]);
    forward_end(&calls[i]);
  }
}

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
  expect_same_bits(launch, &f, (const tensor *[]){&f.buffers.out, NULL}, rounds);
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
