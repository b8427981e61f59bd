#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "rule.h"
#include "support/gpu.h"

static const char *const OUTPUT_NAMES[OUTPUTS] = {"out", "final_state", "dq", "dk", "dv", "dg", "dbeta", "dstate"};

rule_form form_of(const mk_kernel_info *kernel) {
  if (strstr(kernel->traits, "form=forward")) return FORWARD;
  return strstr(kernel->traits, "form=backward") ? BACKWARD : strstr(kernel->traits, "form=decode") ? DECODE : CONV;
}

// A last axis of one entry is a gate's, and is dropped.
static mk_tensor tokens_in(const tensor *t, const rule_data *data) {
  mk_tensor described = tensor_describe(t, data->c.packed ? 3 : 4);
  described.rank -= t->data && t->shape[3] == 1;
  return described;
}

static void upload(rule_call *call, const rule_data *data) {
  const array *in = data->inputs,
              states = {.shape = {data->c.sequences, in[V].shape[2], in[Q].shape[3], in[V].shape[3]}};
  const mk_dtype half = data->dtype, gate = data->c.half_gates ? half : MK_F32;
  const mk_dtype dtypes[INPUTS] = {half, half, half, gate, gate, MK_F32, MK_F32, MK_F32, half, MK_F32};
  const layout l = data->c.layout;
  for (int i = 0; i < INPUTS; i++) call->inputs[i] = tensor_input(&in[i], dtypes[i], i == DT_BIAS ? CONTIGUOUS : l);
  if (data->c.packed) call->starts = tensor_indices(data->starts, data->c.sequences + 1);
  if (call->form == BACKWARD) {
    for (int i = Q; i <= BETA; i++) call->outputs[DQ + i] = tensor_output(&in[i], i <= V ? half : MK_F32, l);
  } else {
    call->outputs[OUT] = tensor_output(&in[V], half, l);
  }
  if (!data->c.stateless)
    call->outputs[call->form == BACKWARD ? DSTATE : FINAL_STATE] = tensor_output(&states, MK_F32, l);
}

static void describe(rule_call *call, const rule_data *data, const char *kernel) {
  const tensor *in = call->inputs, *out = call->outputs;
  mk_gated_delta_desc *d = &call->desc;
  *d = mk_gated_delta_desc_init();
  d->kernel = kernel;
  d->q = tokens_in(&in[Q], data), d->k = tokens_in(&in[K], data), d->v = tokens_in(&in[V], data);
  d->g = tokens_in(&in[G], data), d->beta = tokens_in(&in[BETA], data), d->out = tokens_in(&out[OUT], data);
  d->cu_seqlens = tensor_describe(&call->starts, 1);
  d->state = tensor_describe(&in[STATE], 4), d->final_state = tensor_describe(&out[FINAL_STATE], 4);
  d->a_log = tensor_describe(&in[A_LOG], 1), d->dt_bias = tensor_describe(&in[DT_BIAS], in[G].shape[3] > 1 ? 2 : 1);
  d->lower_bound = data->lower_bound, d->beta_limit = data->beta_limit;
  d->scale = data->scale, d->normalize = !data->c.unnormalized;

  mk_gated_delta_backward_desc *b = &call->backward;
  *b = mk_gated_delta_backward_desc_init();
  b->kernel = kernel, b->forward = d;
  b->dout = tokens_in(&in[DOUT], data), b->dfinal_state = tensor_describe(&in[DFINAL_STATE], 4);
  b->dq = tokens_in(&out[DQ], data), b->dk = tokens_in(&out[DK], data), b->dv = tokens_in(&out[DV], data);
  b->dg = tokens_in(&out[DG], data), b->dbeta = tokens_in(&out[DBETA], data),
  b->dstate = tensor_describe(&out[DSTATE], 4);
}

void rule_call_open(rule_call *call, const rule_data *data, const test_kernel *kernel) {
  const mk_device *device = mk_device_of(kernel->context);
  mk_plan plan = mk_plan_init();
  *call = (rule_call){.form = form_of(kernel->info)};
  upload(call, data);
  describe(call, data, kernel->info->name);
  EXPECT_OK(call->form == BACKWARD ? mk_gated_delta_backward_plan(device, &call->backward, &plan)
            : call->form == DECODE ? mk_gated_delta_decode_plan(device, &call->desc, &plan)
                                   : mk_gated_delta_plan(device, &call->desc, &plan));
  call->workspace_bytes = plan.workspace_bytes;
  call->workspace = tensor_workspace(plan.workspace_bytes);
}

mk_status rule_launch(const void *launched, mk_context *context, mk_stream stream) {
  const rule_call *call = launched;
  void *workspace = call->workspace.data;
  if (call->form == BACKWARD)
    return mk_gated_delta_backward(context, &call->backward, workspace, call->workspace_bytes, stream);
  if (call->form == DECODE) return mk_gated_delta_decode(context, &call->desc, NULL, 0, stream);
  return mk_gated_delta(context, &call->desc, workspace, call->workspace_bytes, stream);
}

void rule_run(const rule_call *call) {
  gpu_finish();
  EXPECT_OK(rule_launch(call, test_context(), NULL));
  gpu_finish();
  tensor_check_guards("the workspace", &call->workspace);
}

void rule_call_close(rule_call *call) {
  for (int i = 0; i < INPUTS; i++) tensor_free(&call->inputs[i]);
  for (int i = 0; i < OUTPUTS; i++) tensor_free(&call->outputs[i]);
  tensor_free(&call->starts);
  tensor_free(&call->workspace);
}

// Errors pass along a sequence, so they are measured against the size of the whole tensor: each may be a few
// epsilons of it, and their RMS under two.
void expect_near(const char *name, const tensor *device, const array *wanted, double epsilon) {
  array got = tensor_download(name, device);
  double squares = 0, errors = 0, count = 1e-9;
  for (int64_t i = 0; i < array_count(wanted); i++) {
    if (isnan(wanted->values[i])) continue;
    squares += pow(wanted->values[i], 2), errors += pow(got.values[i] - wanted->values[i], 2), count++;
  }
  const double size = sqrt(squares / count) + 1e-3, error = sqrt(errors / count) / size;
  if (getenv("MOONKILN_TEST_TRACE")) fprintf(stderr, "  %s: %.2f epsilon\n", name, error / epsilon);
  if (expect_close(name, &got, wanted, 24 * epsilon * size, 4 * epsilon))
    case_expect(error <= 2 * epsilon, "%s has an RMS error of %.2f epsilon", name, error / epsilon);
  array_free(&got);
}

void expect_like_reference(const rule_call *call, const rule_data *data) {
  array wanted[OUTPUTS];
  rule_reference(data, call->form == BACKWARD, wanted);
  for (int i = 0; i < OUTPUTS; i++) {
    const double cancelling = i == DBETA && data->c.repeated_keys ? 3 : 1; // it is then a sum of much larger terms
    const double epsilon = call->form == DECODE && i == FINAL_STATE ? 2e-6 : cancelling * dtype_epsilon(data->dtype);
    if (call->outputs[i].data) expect_near(OUTPUT_NAMES[i], &call->outputs[i], &wanted[i], epsilon);
  }
  free_arrays(wanted, OUTPUTS);
}

bool rule_case_begin(const char *name, const rule_case *c) {
  return case_begin("%s: %d %s of %d, %d, ... heads=%dx%d v_dim=%d gates=%d %s", name, c->sequences,
                    c->packed ? "packed" : "dense", c->lengths[0], c->lengths[1], c->key_heads, c->group, c->v_dim,
                    (int)c->gates, layout_name(c->layout));
}

void check_rule(const char *name, rule_case c, const test_kernel *kernel) {
  if (form_of(kernel->info) == CONV || !rule_case_begin(name, &c)) return;
  rule_data data = rule_data_new(&c, kernel->info);
  rule_call call;
  rule_call_open(&call, &data, kernel);
  rule_run(&call);
  expect_like_reference(&call, &data);
  rule_call_close(&call);
  rule_data_free(&data);
}
