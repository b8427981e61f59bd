#include "call.h"

#include <string.h>

#include "support/gpu.h"

void thd_call_free(thd_call *c) {
  for (int i = 0; i < OPERANDS; i++) array_free(&c->operands[i].values);
}

static tensor upload_operand(const operand *o, bool is_output) {
  if (!is_output || !o->values.values) return tensor_input(&o->values, o->dtype, o->layout);
  tensor t = tensor_output(&o->values, o->dtype, o->layout);
  tensor_upload(&t, &o->values);
  return t;
}

thd_buffers thd_upload(const thd_call *c) {
  thd_buffers b = {.desc = c->desc};
  mk_thd_desc *d = &b.desc;
  mk_tensor *fields[OPERANDS] = {&d->out, &d->input, &d->prior, &d->lse, &d->input_lse, &d->prior_lse};
  for (int i = 0; i < OPERANDS; i++) {
    b.operands[i] = upload_operand(&c->operands[i], i == OUT || i == LSE);
    *fields[i] = tensor_describe(&b.operands[i], c->operands[i].rank);
  }
  if (c->in_place) d->prior = d->out, d->prior_lse = d->lse;
  if (c->starts) b.cu_seqlens = tensor_indices(c->starts, c->batch + 1);
  if (c->lengths) b.seqlens = tensor_indices(c->lengths, c->batch + c->lengths_are_summed);
  d->size = sizeof *d;
  d->cu_seqlens = tensor_describe(&b.cu_seqlens, 1);
  d->seqlens = tensor_describe(&b.seqlens, 1);
  return b;
}

void thd_buffers_free(thd_buffers *b) {
  for (int i = 0; i < OPERANDS; i++) tensor_free(&b->operands[i]);
  tensor_free(&b->cu_seqlens);
  tensor_free(&b->seqlens);
}

void thd_download(thd_call *c, const thd_buffers *b) {
  gpu_finish();
  array_free(&c->operands[OUT].values);
  array_free(&c->operands[LSE].values);
  c->operands[OUT].values = tensor_download("out", &b->operands[OUT]);
  c->operands[LSE].values = tensor_download("lse", &b->operands[LSE]);
}

void thd_run(thd_call *c) {
  mk_context *context = test_context();
  mk_plan plan = mk_plan_init();
  thd_buffers b = thd_upload(c);
  const mk_tensor *first_output = b.desc.out.dtype ? &b.desc.out : &b.desc.lse;
  if (EXPECT_OK(mk_thd_plan(mk_device_of(context), &b.desc, &plan))) {
    case_expect(memcmp(plan.outputs[0].shape, first_output->shape, sizeof first_output->shape) == 0,
                "the plan gives another shape");
    EXPECT_OK(mk_thd_check(context, &b.desc, NULL));
    EXPECT_OK(mk_thd(context, &b.desc, NULL, 0, NULL));
  }
  thd_download(c, &b);
  thd_buffers_free(&b);
}
