// Inputs of the kinds that have broken other attention libraries.
#include <limits.h>
#include <math.h>

#include "backward.h"

static backward_case named(const test_kernel *kernel, const char *name, int queries, int keys) {
  backward_case c = backward_case_for(kernel, queries, keys);
  c.forward.name = name;
  return c;
}

static void unused_rows_hold_nan(const test_kernel *kernel) {
  for (storage how = DENSE_USED; how <= PACKED_USED; how++) {
    backward_case c = named(kernel, "NaN in unused rows", 0, 0);
    c.forward.batch = 4;
    c.forward.q = c.forward.k = (attention_side){how, {32, 64, 96, 48}, 28};
    c.forward.sinks = c.has_dlse = true;
    backward_check(kernel, &c);
  }
}

// With many queries the tiles of keys are cut into parts, whose places in the workspace must not follow the padding.
static void left_padding(const test_kernel *kernel) {
  backward_case c = named(kernel, "left padding", 4 * tile_m(kernel), 0);
  c.forward.batch = c.forward.heads = 2;
  c.forward.leftpad = 2 * tile_n(kernel) + 37;
  c.forward.k = (attention_side){DENSE_USED, {20, tile_n(kernel) + 3}, 0};
  if (kernel->thorough && c.forward.head_dim <= 64) backward_check(kernel, &c);
}

// The second sequence's gradients are all NaN, which is also what the reference then expects.
static void the_next_sequence_holds_nan(const test_kernel *kernel) {
  backward_case c = named(kernel, "NaN in the next sequence", 0, 0);
  c.forward.batch = 2;
  c.forward.q = c.forward.k = (attention_side){PACKED, {13, 20}, 0};
  backward b;
  if (!backward_begin(&b, kernel, &c)) return;
  backward_hide_no_keys(&b);
  array *inputs[] = {&b.problem.q, &b.problem.k, &b.problem.v};
  for (int i = 0; i < COUNT_OF(inputs); i++)
    for (int64_t at = 13 * inputs[i]->shape[3]; at < array_count(inputs[i]); at++) inputs[i]->values[at] = NAN;
  backward_run(&b);
  backward_end(&b);
}

static void empty_sequences(const test_kernel *kernel) {
  int shrink = kernel->emulated || !kernel->thorough ? 16 : 1;
  backward_case c = named(kernel, "empty sequences", 0, 0);
  c.forward.batch = c.forward.heads = 4;
  c.forward.q = (attention_side){PACKED, {0, 1208 / shrink, 840 / shrink, 0}, 0};
  c.forward.k = (attention_side){PACKED, {2538 / shrink, 1742 / shrink, 840 / shrink, 3072 / shrink}, 0};
  c.forward.causal = true;
  if (shrink > 1 || c.forward.head_dim == 256) backward_check(kernel, &c);

  // No keys, no queries or no batch, in each storage.
  for (int i = 0; i < 6; i++) {
    c = named(kernel, "nothing on one side", 0, 0);
    c.forward.batch = i % 3 == 2 ? 0 : 2;
    c.forward.q = (attention_side){i < 3 ? DENSE : PACKED, {i % 3 == 1 ? 0 : 5}, 0};
    c.forward.k = (attention_side){i < 3 ? DENSE : PACKED, {i % 3 == 0 ? 0 : 5}, 0};
    c.forward.sinks = true;
    backward_check(kernel, &c);
  }

  c = named(kernel, "a sequence with no keys", 0, 0);
  c.forward.batch = 3, c.forward.heads = 8, c.forward.kv_heads = 2;
  c.forward.q = (attention_side){PACKED, {2, 3, 1}, 0};
  c.forward.k = (attention_side){PACKED, {40, 0, 7}, 0};
  backward_check(kernel, &c);
}

// Whatever out and dlse hold in such rows must not matter.
static void rows_with_no_key(const test_kernel *kernel) {
  const int queries[] = {5, 2 * tile_m(kernel) + 5};
  for (int i = 0; i < COUNT_OF(queries); i++) {
    backward_case c = named(kernel, "rows with no key", queries[i], 2);
    c.forward.causal = c.has_dlse = true;
    backward b;
    if (!backward_begin(&b, kernel, &c)) continue;
    backward_draw_given(&b);
    for (int row = 0; row < queries[i] - 2; row++)
      array_row(&b.given.out, 0, row, 0)[0] = b.given.dlse.values[row] = NAN;
    backward_run(&b);
    backward_end(&b);
  }
}

static void constant_inputs(const test_kernel *kernel, const backward_case *c, double q, double k) {
  backward b;
  if (!backward_begin(&b, kernel, c)) return;
  array_fill(&b.problem.q, q);
  array_fill(&b.problem.k, k);
  backward_run(&b);
  backward_end(&b);
}

// The keys past the end read as 0, whose logit is far above the LSE of very negative ones.
static void extreme_logits(const test_kernel *kernel) {
  backward_case c = named(kernel, "very negative logits", 8, 8);
  constant_inputs(kernel, &c, 16, -32);
  c.forward.name = "very positive logits";
  constant_inputs(kernel, &c, 16, 32);
}

// dO V^T is far beyond f16's range, though no gradient is.
static void large_values(const test_kernel *kernel) {
  backward_case c = named(kernel, "large values", 3, kernel->emulated ? 512 : 4096);
  backward b;
  if (!backward_begin(&b, kernel, &c)) return;
  array_fill(&b.problem.q, 0);
  array_fill(&b.problem.v, dtype_round(b.problem.dtype, 60000));
  backward_draw_given(&b);
  array_fill(&b.given.dout, 1);
  backward_run(&b);
  backward_end(&b);
}

static void window_edges(const test_kernel *kernel) {
  backward_case c = named(kernel, "window edges", 8, 8);
  c.forward.causal = true;
  c.forward.window_left = 3;
  backward_check(kernel, &c);
  c = named(kernel, "window edges", 8, 2);
  c.forward.window_left = c.forward.window_right = INT_MAX;
  backward_check(kernel, &c);
}

// As in a step of ring attention, where they also cover keys that this call does not have.
static void out_and_lse_are_taken_as_given(const test_kernel *kernel) {
  backward_case c = named(kernel, "out and lse of more keys", 40, tile_n(kernel) + 9);
  backward b;
  if (!backward_begin(&b, kernel, &c)) return;
  rng r = rng_named(c.forward.name);
  backward_draw_given(&b);
  array_fill_normal(&b.given.out, b.problem.dtype, &r);
  for (int row = 0; row < 40; row++)
    b.given.lse.values[row] = dtype_round(MK_F32, b.given.lse.values[row] + rng_uniform(&r));
  backward_run(&b);
  backward_end(&b);
}

// Strides count elements. Rows with the same address must hold the same values.
static void check_with_dout_strides(backward *b, const int64_t strides[4]) {
  backward_upload(b);
  tensor_free(&b->dout);
  b->dout = tensor_input_strided(&b->given.dout, b->problem.dtype, strides);
  b->desc.dout = tensor_describe(&b->dout, b->desc.dout.rank);
  if (EXPECT_OK(backward_launch(b, b->kernel->context, NULL))) backward_verify(b);
  backward_end(b);
}

static void dout_is_broadcast(const test_kernel *kernel) {
  backward_case c = named(kernel, "dout with strides of 0", 20, 30);
  c.forward.batch = c.forward.heads = 2;
  backward b;
  if (!backward_begin(&b, kernel, &c)) return;
  backward_draw_given(&b);
  for (int64_t i = 0; i < array_count(&b.given.dout); i++)
    b.given.dout.values[i] = b.given.dout.values[i % c.forward.v_head_dim];
  check_with_dout_strides(&b, (const int64_t[]){0, 0, 0, 1});
}

static void dout_rows_are_far_apart(const test_kernel *kernel) {
  backward_case c = named(kernel, "dout with a row stride of 2^19", 0, 0);
  c.forward.batch = 2;
  if (c.forward.head_dim > 64) c.forward.head_dim = c.forward.v_head_dim = 64;
  c.forward.q = (attention_side){PACKED, {4096, 4}, 0};
  c.forward.k = (attention_side){PACKED, {8, 4}, 0};
  backward b;
  if (!backward_begin(&b, kernel, &c)) return;
  backward_draw_given(&b);
  check_with_dout_strides(&b, (const int64_t[]){0, 1 << 19, 0, 1});
}

// The gradients are three slices of one [tokens, 3, heads, dim] buffer.
static void gradients_are_interleaved(const test_kernel *kernel) {
  enum { TOKENS = 70, HEADS = 2 };
  backward_case c = named(kernel, "interleaved gradients", TOKENS, TOKENS);
  int dim = c.forward.head_dim = c.forward.v_head_dim = 48;
  c.forward.heads = c.forward.kv_heads = HEADS;
  backward b;
  if (!backward_begin(&b, kernel, &c)) return;
  backward_draw_given(&b);
  backward_upload(&b);
  tensor all = tensor_output(&(array){.shape = {1, TOKENS, 3 * HEADS, dim}}, b.problem.dtype, CONTIGUOUS);
  mk_tensor *slices[] = {&b.desc.dq, &b.desc.dk, &b.desc.dv};
  const tensor *apart[] = {&b.dq, &b.dk, &b.dv};
  for (int i = 0; i < 3; i++) {
    slices[i]->data = all.data + i * HEADS * dim * 2;
    slices[i]->stride[1] = 3 * HEADS * dim;
  }
  EXPECT_OK(backward_launch(&b, kernel->context, NULL));
  array got = tensor_download("the gradients", &all), slice = array_like(&b.problem.q);
  for (int i = 0; i < 3; i++) {
    for (int64_t at = 0; at < array_count(&slice); at++)
      slice.values[at] = array_row(&got, 0, at / (HEADS * dim), i * HEADS)[at % (HEADS * dim)];
    tensor_upload(apart[i], &slice);
  }
  backward_verify(&b);
  array_free(&got);
  array_free(&slice);
  tensor_free(&all);
  backward_end(&b);
}

BACKWARD_TEST(edge_cases) {
  unused_rows_hold_nan(kernel);
  left_padding(kernel);
  the_next_sequence_holds_nan(kernel);
  empty_sequences(kernel);
  rows_with_no_key(kernel);
  extreme_logits(kernel);
  large_values(kernel);
  window_edges(kernel);
  out_and_lse_are_taken_as_given(kernel);
  dout_is_broadcast(kernel);
  gradients_are_interleaved(kernel);
}

// A grid's y and z end at 65,535.
static void grid_limits(const test_kernel *kernel) {
  enum { MANY = 65536 };
  for (int i = 0; i < 3; i++) {
    backward_case c = named(kernel, "grid limits", 1, 1);
    c.forward.head_dim = c.forward.v_head_dim = 8;
    c.forward.sinks = true;
    if (i == 0)
      c.forward.heads = c.forward.kv_heads = MANY;
    else
      c.forward.batch = MANY;
    if (i == 2) c.forward.q = (attention_side){PACKED, {1, 1, 1, 1, 1, 1, 1, 1}, 0};
    backward_check(kernel, &c);
  }
}

static void far_axes(const test_kernel *kernel) {
  for (layout far = FAR_BATCHES; far <= FAR_HEADS; far++) {
    backward_case c = named(kernel, "64-bit offsets", 3, 3);
    c.forward.batch = c.forward.heads = c.forward.kv_heads = 2;
    if (far == FAR_BATCHES) c.dq_layout = c.forward.k_layout = far;
    if (far == FAR_TOKENS) c.dk_layout = c.forward.out_layout = far;
    if (far == FAR_HEADS) c.dv_layout = c.forward.q_layout = far;
    backward_check(kernel, &c);
  }
}

BACKWARD_TEST(large) {
  gpu_require_hardware("65,536 blocks and gigabytes of memory");
  if (!kernel->thorough) return;
  dout_rows_are_far_apart(kernel);
  far_axes(kernel);
  grid_limits(kernel);
}
