#include "attention/forward.h"

#include <math.h>
#include <string.h>

bool forward_begin(forward *f, const test_kernel *kernel, const attention_case *c) {
  if (!attention_case_begin(c)) return false;
  *f = (forward){.kernel = kernel, .spec = *c, .problem = attention_inputs(c)};
  return true;
}

bool is_decode(const test_kernel *kernel) { return strcmp(kernel->info->op, "attention_decode") == 0; }

mk_attention_decode_desc forward_decode_desc(const forward *f) {
  mk_attention_decode_desc desc = mk_attention_decode_desc_init();
  desc.attention = &f->buffers.desc;
  desc.split_size = f->spec.split_size;
  for (int b = 0; b < MAX_LENGTHS; b++)
    if (f->spec.q.lengths[b] > 16 && f->spec.q.lengths[b] > desc.max_seqlen_q) desc.max_seqlen_q = f->spec.q.lengths[b];
  return desc;
}

static mk_status forward_plan(const forward *f, mk_plan *plan) {
  const mk_device *device = mk_device_of(f->kernel->context);
  mk_attention_decode_desc decode = forward_decode_desc(f);
  return is_decode(f->kernel) ? mk_attention_decode_plan(device, &decode, plan)
                              : mk_attention_forward_plan(device, &f->buffers.desc, plan);
}

void put_values_in_keys(const attention_problem *p) {
  const array *k = &p->k, *v = &p->v;
  for (int64_t row = 0; row < array_count(v) / v->shape[3]; row++)
    memcpy(k->values + row * k->shape[3], v->values + row * v->shape[3], v->shape[3] * sizeof(double));
}

static void upload_values_in_keys(forward *f) {
  put_values_in_keys(&f->problem);
  f->buffers = attention_buffers_new(&f->spec, &f->problem);
  mk_attention_desc *desc = &f->buffers.desc;
  desc->v = desc->k;
  desc->v.shape[desc->v.rank - 1] = f->spec.v_head_dim;
  if (f->spec.head_dim == 512) desc->v = (mk_tensor){0};
}

void forward_upload(forward *f) {
  if (is_mla(f->kernel))
    upload_values_in_keys(f);
  else
    f->buffers = attention_buffers_new(&f->spec, &f->problem);
  f->buffers.desc.kernel = f->kernel->info->name;
  f->buffers.desc.fast_fp8 = kernel_trait(f->kernel->info, "fast_fp8", 0);
  forward_replan(f);
}

void forward_replan(forward *f) {
  mk_plan plan = mk_plan_init();
  tensor_free(&f->workspace);
  if (EXPECT_OK(forward_plan(f, &plan)))
    case_expect(strcmp(plan.kernel, f->kernel->info->name) == 0, "the plan chose %s", plan.kernel);
  if (plan.workspace_bytes) f->workspace = tensor_workspace(plan.workspace_bytes);
}

mk_status forward_launch(const forward *f, mk_context *context, mk_stream stream) {
  mk_attention_decode_desc decode = forward_decode_desc(f);
  if (is_decode(f->kernel))
    return mk_attention_decode(context, &decode, f->workspace.data, f->workspace.shape[3], stream);
  return mk_attention_forward(context, &f->buffers.desc, f->workspace.data, f->workspace.shape[3], stream);
}

void forward_verify(const forward *f) {
  gpu_finish();
  attention_buffers_check(&f->buffers, &f->problem);
  tensor_check_guards("workspace", &f->workspace);
}

void forward_run(forward *f) {
  forward_upload(f);
  if (EXPECT_OK(forward_launch(f, f->kernel->context, NULL))) forward_verify(f);
}

void forward_end(forward *f) {
  tensor_free(&f->workspace);
  attention_buffers_free(&f->buffers);
  attention_inputs_free(&f->problem);
}

void forward_check(const test_kernel *kernel, const attention_case *c) {
  forward f;
  if (!forward_begin(&f, kernel, c)) return;
  forward_run(&f);
  forward_end(&f);
}

void expect_rows(const forward *f, int first, int count, double value, double lse) {
  if (!attention_case_is_plain(&f->spec)) return;
  array out = tensor_download("out", &f->buffers.out), sums = tensor_download("lse", &f->buffers.lse);
  double tolerance = dtype_epsilon(f->problem.dtype) * fabs(value);
  for (int row = first; row < first + count; row++) {
    const double *got = array_row(&out, 0, row, 0);
    int d = 0;
    while (d < out.shape[3] - 1 && fabs(got[d] - value) <= tolerance) d++;
    case_expect(fabs(got[d] - value) <= tolerance, "out[%d][%d] is %g, expected %g", row, d, got[d], value);
    case_expect(sums.values[row] == lse || fabs(sums.values[row] - lse) < 1e-2, "lse[%d] is %g, expected %g", row,
                sums.values[row], lse);
  }
  array_free(&out);
  array_free(&sums);
}
