#include "backward.h"

#include <math.h>
#include <string.h>

// dsinks is summed in f32, from exponentials that the GPU approximates.
static const double DSINKS_EPSILON = 1e-5;

backward_case backward_case_for(const test_kernel *kernel, int queries, int keys) {
  return (backward_case){.forward = attention_case_for(kernel->info, queries, keys)};
}

bool backward_begin(backward *b, const test_kernel *kernel, const backward_case *c) {
  if (!case_begin("%s%s%s%s", attention_case_text(&c->forward), c->deterministic ? " deterministic" : "",
                  c->has_dlse ? " dlse" : "", c->has_dmask ? " dmask" : ""))
    return false;
  *b = (backward){.kernel = kernel, .spec = *c, .problem = attention_inputs(&c->forward)};
  return true;
}

void backward_hide_no_keys(backward *b) {
  const array *mask = &b->problem.mask;
  const double lowest = b->spec.forward.as_sieve ? 0 : -1;
  for (int64_t i = 0; mask->values && i < array_count(mask); i++) mask->values[i] = fmax(mask->values[i], lowest);
}

static array rounded(const array *values, mk_dtype dtype) {
  array copy = array_copy(values);
  array_round(&copy, dtype);
  return copy;
}

// Normal numbers, but NaN wherever `used` has it.
static array normal_where_used(const array *used, mk_dtype dtype, rng *r) {
  array values = array_like(used);
  array_fill_normal(&values, dtype, r);
  for (int64_t i = 0; i < array_count(used); i++)
    if (isnan(used->values[i])) values.values[i] = NAN;
  return values;
}

void backward_draw_given(backward *b) {
  rng r = rng_named("dout");
  attention_result forward = attention_reference(&b->problem);
  b->given.out = rounded(&forward.out.exact, b->problem.dtype);
  b->given.lse = rounded(&forward.lse, MK_F32);
  b->given.dout = normal_where_used(&forward.out.exact, b->problem.dtype, &r);
  if (b->spec.has_dlse) b->given.dlse = normal_where_used(&forward.lse, MK_F32, &r);
  attention_result_free(&forward);
}

static mk_attention_backward_desc describe(const backward *b) {
  const mk_attention_desc *forward = &b->buffers.desc;
  mk_attention_backward_desc desc = mk_attention_backward_desc_init();
  desc.kernel = b->kernel->info->name;
  desc.forward = forward;
  desc.dout = tensor_describe(&b->dout, forward->q.rank);
  desc.dlse = tensor_describe(&b->dlse, forward->lse.rank);
  desc.dq = tensor_describe(&b->dq, forward->q.rank);
  desc.dk = tensor_describe(&b->dk, forward->k.rank);
  desc.dv = tensor_describe(&b->dv, forward->v.rank);
  desc.dsinks = tensor_describe(&b->dsinks, 1);
  desc.dmask = tensor_describe(&b->dmask, 4);
  desc.deterministic = b->spec.deterministic;
  return desc;
}

static void ask_the_pattern(backward *b) {
  b->dslopes = tensor_output(&b->problem.slopes, MK_F32, CONTIGUOUS);
  b->pattern_gradients[0] = (mk_pattern_argument){.name = "slopes", .tensor = tensor_describe(&b->dslopes, 2)};
  b->pattern_gradients[1] = (mk_pattern_argument){.name = "mask", .tensor = b->desc.dmask};
  b->desc.dmask = (mk_tensor){0};
  b->desc.pattern_gradients = b->pattern_gradients;
  b->desc.pattern_gradient_count = COUNT_OF(b->pattern_gradients);
}

void backward_upload(backward *b) {
  const backward_case *c = &b->spec;
  const attention_problem *p = &b->problem;
  b->buffers = attention_buffers_new(&c->forward, p);
  tensor_upload(&b->buffers.out, &b->given.out);
  tensor_upload(&b->buffers.lse, &b->given.lse);
  b->dout = tensor_input(&b->given.dout, p->dtype, c->dout_layout);
  b->dlse = tensor_input(&b->given.dlse, MK_F32, c->dout_layout <= SLICED ? c->dout_layout : CONTIGUOUS);
  b->dq = tensor_output(&p->q, p->dtype, c->dq_layout);
  b->dk = tensor_output(&p->k, p->dtype, c->dk_layout);
  b->dv = tensor_output(&p->v, p->dtype, c->dv_layout);
  if (p->sinks.values) b->dsinks = tensor_output(&p->sinks, MK_F32, CONTIGUOUS);
  if (c->has_dmask) b->dmask = tensor_output(&p->mask, MK_F32, c->dq_layout);
  b->desc = describe(b);
  if (c->has_dmask && c->forward.as_pattern) ask_the_pattern(b);

  mk_plan plan = mk_plan_init();
  if (EXPECT_OK(mk_attention_backward_plan(mk_device_of(b->kernel->context), &b->desc, &plan)))
    case_expect(strcmp(plan.kernel, b->kernel->info->name) == 0, "the plan chose %s", plan.kernel);
  if (plan.workspace_bytes) b->workspace = tensor_workspace(plan.workspace_bytes);
}

mk_status backward_launch(const backward *b, mk_context *context, mk_stream stream) {
  return mk_attention_backward(context, &b->desc, b->workspace.data, b->workspace.shape[3], stream);
}

static void verify(const char *name, const tensor *t, const expected *wanted, double epsilon) {
  array got = tensor_download(name, t);
  if (got.values) expect_within_bound(name, &got, wanted, epsilon);
  array_free(&got);
}

void backward_verify(const backward *b) {
  attention_gradients wanted = attention_gradients_reference(&b->problem, &b->given);
  double epsilon = dtype_epsilon(b->problem.dtype);
  gpu_finish();
  verify("dv", &b->dv, &wanted.dv, epsilon);
  verify("dk", &b->dk, &wanted.dk, epsilon);
  verify("dq", &b->dq, &wanted.dq, epsilon);
  verify("dsinks", &b->dsinks, &wanted.dsinks, DSINKS_EPSILON);
  verify("dmask", &b->dmask, &wanted.dmask, epsilon);
  verify("dslopes", &b->dslopes, &wanted.dslopes, epsilon);
  tensor_check_guards("workspace", &b->workspace);
  attention_gradients_free(&wanted);
}

void backward_run(backward *b) {
  if (!b->given.out.values) backward_draw_given(b);
  backward_upload(b);
  if (EXPECT_OK(backward_launch(b, b->kernel->context, NULL))) backward_verify(b);
}

void backward_end(backward *b) {
  tensor *tensors[] = {&b->dout, &b->dlse, &b->dq, &b->dk, &b->dv, &b->dsinks, &b->dmask, &b->dslopes, &b->workspace};
  array *arrays[] = {&b->given.out, &b->given.lse, &b->given.dout, &b->given.dlse};
  for (int i = 0; i < COUNT_OF(tensors); i++) tensor_free(tensors[i]);
  for (int i = 0; i < COUNT_OF(arrays); i++) array_free(arrays[i]);
  attention_buffers_free(&b->buffers);
  attention_inputs_free(&b->problem);
}

void backward_check(const test_kernel *kernel, const backward_case *c) {
  backward b;
  if (!backward_begin(&b, kernel, c)) return;
  backward_run(&b);
  backward_end(&b);
}
