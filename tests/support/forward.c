#include "support/forward.h"

#include <math.h>
#include <string.h>

bool forward_begin(forward *f, const test_kernel *kernel, const attention_case *c) {
  if (!attention_case_begin(c)) return false;
  *f = (forward){.kernel = kernel, .spec = *c, .problem = attention_inputs(c)};
  return true;
}

void forward_upload(forward *f) {
  mk_plan plan = mk_plan_init();
  f->buffers = attention_buffers_new(&f->spec, &f->problem);
  f->buffers.desc.kernel = f->kernel->info->name;
  f->buffers.desc.fast_fp8 = kernel_trait(f->kernel->info, "fast_fp8", 0);
  if (EXPECT_OK(mk_attention_forward_plan(mk_device_of(f->kernel->context), &f->buffers.desc, &plan)))
    case_expect(strcmp(plan.kernel, f->kernel->info->name) == 0, "the plan chose %s", plan.kernel);
  if (plan.workspace_bytes) f->workspace = tensor_workspace(plan.workspace_bytes);
}

mk_status forward_launch(const forward *f, mk_context *context, mk_stream stream) {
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
