// Peaked rows, as trained models have. One weight dominates each, so its rounding shows; plain normal data hide it.
#include "attention/flash_twin.h"
#include "attention/forward.h"

static void check_peaked(const test_kernel *kernel, const attention_case *c) {
  forward f;
  if (!forward_begin(&f, kernel, c)) return;
  forward_upload(&f);
  EXPECT_OK(forward_launch(&f, kernel->context, NULL));
  array out = tensor_download("out", &f.buffers.out), lse = tensor_download("lse", &f.buffers.lse);
  attention_result wanted = attention_reference(&f.problem);
  if (expect_attention(&f.problem, &wanted, &out, &lse) && flash_twin_applies(kernel, c)) {
    array twin = flash_twin_out(&f.problem, c->out_dtype);
    expect_rms_like_twin("out", &out, &wanted.out.exact, &twin);
    array_free(&twin);
  }
  attention_result_free(&wanted);
  array_free(&out);
  array_free(&lse);
  forward_end(&f);
}

static void check_one_hot_rows(const test_kernel *kernel, double winning_logit) {
  attention_case c = attention_case_for(kernel->info, tile_n(kernel) + 9, tile_n(kernel) + 9);
  c.softcap = 0, c.alibi = NO_VALUES, c.mask_dtype = MK_NONE;
  if (!case_begin("one-hot rows with logits of %g", winning_logit)) return;
  forward f = {.kernel = kernel, .spec = c, .problem = attention_inputs(&c)};
  attention_inputs_make_one_hot(&f.spec, &f.problem, winning_logit);
  const array *k = &f.problem.k, *v = &f.problem.v;
  for (int64_t i = 0; i < array_count(v) && is_mla(kernel); i++)
    v->values[i] = array_row(k, 0, i / c.v_head_dim, 0)[i % c.v_head_dim];
  forward_run(&f);
  array out = tensor_download("out", &f.buffers.out);
  // To the last bit. Only f32 shows that the offset is a rounded logit, and from 4,096 on the logits are rounded alike.
  const double offset_rounding = c.out_dtype == MK_F32 && winning_logit < 4096 ? winning_logit : 0;
  expect_close("out", &out, v, 0, (2 + offset_rounding) * dtype_epsilon(MK_F32));
  array_free(&out);
  forward_end(&f);
}

void check_accuracy(const test_kernel *kernel) {
  attention_case c;
  for (int i = 0; i < PEAKED_CASES; i++) {
    if (!attention_case_peaked(kernel, i, &c)) continue;
    if (is_decode(kernel)) { // as many rows, with few queries
      c.heads *= c.q.lengths[0] / 16;
      c.q.lengths[0] = 16;
    }
    check_peaked(kernel, &c);
  }
  check_one_hot_rows(kernel, 1e6);
  if (kernel->thorough) check_one_hot_rows(kernel, 1e3);
}
