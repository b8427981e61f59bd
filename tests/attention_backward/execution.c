// How a call is run must not matter: in a graph, from many threads, or over and over.
#include "support/execution.h"

#include "backward.h"

static mk_status launch(const void *call, mk_context *context, mk_stream stream) {
  return backward_launch(call, context, stream);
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
  const recording graph = record_call(launch, &b);
  for (int i = 0; i < COUNT_OF(lengths); i++) {
    attention_buffers_use(&b.buffers, &b.problem, i % 2 ? c.forward.q.lengths[0] : 3, lengths[i]);
    tensor_poison(&b.dq);
    tensor_poison(&b.dk);
    tensor_poison(&b.dv);
    replay(&graph);
    backward_verify(&b);
  }
  recording_free(&graph);
  backward_end(&b);
}

// The calls' blocks compete for the device while they wait for their own kind.
static void first_calls_from_many_threads(const test_kernel *kernel) {
  enum { THREADS = 8 };
  static backward calls[THREADS];
  int count = 0;
  for (int i = 0; i < THREADS; i++) {
    backward_case c = backward_case_for(kernel, 5 + i, (kernel->emulated ? 1 : 40) * tile_n(kernel) + i);
    c.forward.name = "first calls from threads";
    c.forward.q.storage = i % 2 ? PACKED : DENSE;
    c.deterministic = i % 4 < 2;
    if (!backward_begin(&calls[count], kernel, &c)) continue;
    backward_draw_given(&calls[count]);
    backward_upload(&calls[count++]);
  }
  launch_from_threads(launch, calls, sizeof *calls, count);
  for (int i = 0; i < count; i++) {
    backward_verify(&calls[i]);
    backward_end(&calls[i]);
  }
}

// Each dQ has many shares, so that their order shows.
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
  expect_same_bits(launch, &b, (const tensor *[]){&b.dq, &b.dk, &b.dv, &b.dsinks, NULL}, rounds);
  backward_end(&b);
}

BACKWARD_TEST(execution) {
  lengths_change_under_a_graph(kernel);
  first_calls_from_many_threads(kernel);
  deterministic_repeats_give_the_same_bits(kernel);
}
