// The short convolution against its definition.
#include <math.h>

#include "rule.h"
#include "support/gpu.h"

enum { SEQUENCES = 4, DRAFTS = 2, POOL = 6 };
static const int SLOTS[SEQUENCES] = {3, 0, -1, 1}, TOKEN_SLOTS[SEQUENCES * DRAFTS] = {3, 2, 0, -1, 4, POOL, 5, 1};

typedef struct {
  int lengths[SEQUENCES], channels, width, state_rows;
  bool packed, drafts, plain; // plain: no bias and no SiLU
} conv_case;

typedef struct {
  conv_case c;
  int starts[SEQUENCES + 1];
  array x, weight, bias, pool;
} conv_data;

static double input_at(const conv_data *d, int sequence, int token, int channel) {
  if (token >= 0) return d->x.values[(d->starts[sequence] + token) * d->c.channels + channel];
  return SLOTS[sequence] < 0 ? 0 : array_row(&d->pool, 0, SLOTS[sequence], channel)[d->c.state_rows + token];
}

static void keep_state(const conv_data *d, array *pool, int slot, int sequence, int end, int channel) {
  for (int row = 0; slot >= 0 && slot < POOL && row < d->c.state_rows; row++)
    array_row(pool, 0, slot, channel)[row] = input_at(d, sequence, end - d->c.state_rows + row, channel);
}

static void convolve(const conv_data *d, int sequence, int channel, array *out, array *pool) {
  const conv_case *c = &d->c;
  const int length = d->starts[sequence + 1] - d->starts[sequence];
  for (int token = 0; token < length; token++) {
    double y = c->plain ? 0 : d->bias.values[channel];
    for (int tap = 0; tap < c->width; tap++)
      y += d->weight.values[channel * c->width + tap] * input_at(d, sequence, token - c->width + 1 + tap, channel);
    out->values[(d->starts[sequence] + token) * c->channels + channel] = c->plain ? y : y / (1 + exp(-y));
    if (c->drafts && token < DRAFTS)
      keep_state(d, pool, TOKEN_SLOTS[sequence * DRAFTS + token], sequence, token + 1, channel);
  }
  if (!c->drafts) keep_state(d, pool, SLOTS[sequence], sequence, length, channel);
}

static void check_conv(conv_case c, const test_kernel *kernel) {
  if (!case_begin("conv of %d, %d, ... channels=%d width=%d state=%d packed=%d drafts=%d", c.lengths[0], c.lengths[1],
                  c.channels, c.width, c.state_rows, c.packed, c.drafts))
    return;
  const mk_dtype dtype = kernel_dtype(kernel->info, "dtype", MK_NONE);
  rng r = rng_named(case_label());
  conv_data d = {.c = c};
  for (int i = 0; i < SEQUENCES; i++) d.starts[i + 1] = d.starts[i] + c.lengths[c.packed ? i : 0];
  d.x = c.packed ? array_new(1, 1, d.starts[SEQUENCES], c.channels) : array_new(1, SEQUENCES, c.lengths[0], c.channels);
  d.weight = array_new(1, 1, c.channels, c.width), d.bias = array_new(1, 1, 1, c.channels);
  d.pool = array_new(1, POOL, c.channels, c.state_rows);
  array *drawn[] = {&d.x, &d.weight, &d.bias, &d.pool};
  for (int i = 0; i < COUNT_OF(drawn); i++) array_fill_normal(drawn[i], dtype, &r);
  array wanted[] = {array_like(&d.x), array_copy(&d.pool)};
  for (int sequence = 0; sequence < SEQUENCES; sequence++)
    for (int channel = 0; channel < c.channels; channel++) convolve(&d, sequence, channel, &wanted[0], &wanted[1]);

  tensor inputs[] = {tensor_input(&d.x, dtype, SLICED),         tensor_input(&d.weight, dtype, CONTIGUOUS),
                     tensor_input(&d.bias, MK_F32, CONTIGUOUS), tensor_indices(d.starts, SEQUENCES + 1),
                     tensor_indices(SLOTS, SEQUENCES),          tensor_indices(TOKEN_SLOTS, SEQUENCES * DRAFTS)};
  tensor out = tensor_output(&d.x, dtype, SLICED), pool = tensor_output(&d.pool, dtype, CONTIGUOUS);
  tensor_upload(&pool, &d.pool);
  mk_causal_conv_desc desc = mk_causal_conv_desc_init();
  desc.kernel = kernel->info->name, desc.silu = !c.plain;
  desc.x = tensor_describe(&inputs[0], c.packed ? 2 : 3), desc.out = tensor_describe(&out, c.packed ? 2 : 3);
  desc.weight = tensor_describe(&inputs[1], 2), desc.slots = tensor_describe(&inputs[4], 1);
  desc.state = desc.final_state = tensor_describe(&pool, 3);
  if (!c.plain) desc.bias = tensor_describe(&inputs[2], 1);
  if (c.packed) desc.cu_seqlens = tensor_describe(&inputs[3], 1);
  if (c.drafts) desc.final_slots = mk_tensor2(inputs[5].data, MK_I32, SEQUENCES, DRAFTS);
  EXPECT_OK(mk_causal_conv(kernel->context, &desc, NULL, 0, NULL));
  gpu_finish();

  array got[] = {tensor_download("out", &out), tensor_download("the pool", &pool)};
  expect_close("out", &got[0], &wanted[0], 1e-5, dtype_epsilon(dtype));
  expect_equal("the pool", &got[1], &wanted[1]);
  free_arrays(got, 2), free_arrays(wanted, 2);
  for (int i = 0; i < COUNT_OF(drawn); i++) array_free(drawn[i]);
  for (int i = 0; i < COUNT_OF(inputs); i++) tensor_free(&inputs[i]);
  tensor_free(&out), tensor_free(&pool);
}

KERNEL_TEST(gated_delta, conv, "gated_delta") {
  if (form_of(kernel->info) != CONV) return;
  check_conv((conv_case){{1}, 264, 4, 3, .packed = false}, kernel);
  check_conv((conv_case){{130}, 8, 4, 4, .plain = true}, kernel);
  check_conv((conv_case){{65, 0, 2, 129}, 16, 4, 3, .packed = true}, kernel);
  check_conv((conv_case){{64, 66, 1, 0}, 16, 2, 1, .packed = true}, kernel);
  check_conv((conv_case){{3}, 16, 3, 4, .drafts = true}, kernel);
  check_conv((conv_case){{2, 1, 2, 2}, 16, 4, 3, .packed = true, .drafts = true}, kernel);
}
