// How a call names its pattern and passes its arguments, and that hidden tiles are never read.
#include <math.h>

#include "attention/forward.h"
#include "support/refusal.h"

typedef struct {
  mk_attention_desc desc;
  mk_pattern_argument arguments[3];
} call;

static mk_status plan_call(call *c) {
  const mk_device device = mk_device_init(80);
  mk_plan plan = mk_plan_init();
  return mk_attention_forward_plan(&device, &c->desc, &plan);
}

static void begin(call *c) {
  *c = (call){mk_attention_desc_init(),
              {{.name = "width", .scalar = 9}, {.name = "doc", .tensor = mk_tensor2(NULL, MK_I32, 1, 8)}}};
  c->desc.q = c->desc.k = c->desc.v = mk_tensor4(NULL, MK_BF16, 1, 8, 1, 16);
  c->desc.pattern = "band";
  c->desc.pattern_arguments = c->arguments;
  c->desc.pattern_argument_count = 2;
}

#define REFUSED(change, status, text)                                                                                  \
  do {                                                                                                                 \
    call c;                                                                                                            \
    begin(&c);                                                                                                         \
    (change);                                                                                                          \
    EXPECT_REFUSAL(plan_call(&c), status, text);                                                                       \
  } while (0)

Test(patterns, a_kernel_serves_only_its_own_pattern) {
  REFUSED(c.desc.pattern = "ban", MK_ERROR_NOT_IN_BUNDLE, "pattern = \"ban\"");
  REFUSED(c.desc.pattern = "bands", MK_ERROR_NOT_IN_BUNDLE, "pattern = \"bands\"");
  REFUSED((c.desc.pattern = NULL, c.desc.pattern_argument_count = 0), MK_ERROR_NOT_IN_BUNDLE, "\"bf16\", arch");
}

Test(patterns, bad_arguments_are_refused_by_name) {
  REFUSED(c.desc.pattern = NULL, MK_ERROR_INVALID, "pattern_arguments needs pattern");
  REFUSED(c.desc.pattern_arguments = NULL, MK_ERROR_INVALID, "pattern_arguments is NULL");
  REFUSED(c.desc.pattern_argument_count = 1, MK_ERROR_INVALID, "needs the argument doc");
  REFUSED(c.desc.pattern_argument_count = 3, MK_ERROR_INVALID, "pattern_arguments[2].name is NULL");
  REFUSED((c.desc.pattern_argument_count = 3, c.arguments[2].name = "more"), MK_ERROR_INVALID, "takes no more");
  REFUSED(c.arguments[0].name = "doc", MK_ERROR_INVALID, "has doc twice");
  REFUSED(c.arguments[0].scalar = 0.5, MK_ERROR_INVALID, "width is 0.5");
  REFUSED(c.arguments[0].scalar = NAN, MK_ERROR_INVALID, "it must be an i32");
  REFUSED(c.arguments[0].tensor = c.arguments[1].tensor, MK_ERROR_INVALID, "width is a scalar");
  REFUSED(c.arguments[1].scalar = 1, MK_ERROR_INVALID, "doc is a tensor");
  REFUSED(c.arguments[1].tensor.dtype = MK_F32, MK_ERROR_INVALID, "doc is f32, of rank 2");
  REFUSED(c.arguments[1].tensor.rank = 1, MK_ERROR_INVALID, "reads it as i32, of rank 2");
  REFUSED(c.arguments[1].tensor.shape[1] = 0, MK_ERROR_INVALID, "doc is empty");
  REFUSED(c.arguments[1].tensor.stride[1] = 1LL << 32, MK_ERROR_UNSUPPORTED, "doc spans too many");
}

Test(patterns, decode_leaves_a_pattern_to_forward) {
  const mk_device device = mk_device_init(80);
  mk_plan plan = mk_plan_init();
  call c;
  begin(&c);
  mk_attention_decode_desc decode = mk_attention_decode_desc_init();
  decode.attention = &c.desc;
  cr_assert(mk_attention_decode_plan(&device, &decode, &plan) == MK_OK && strstr(plan.kernel, "pattern_band"));
  decode.split_size = 64;
  EXPECT_REFUSAL(mk_attention_decode_plan(&device, &decode, &plan), MK_ERROR_UNSUPPORTED, "split_size");
}

// A weight of 0 times a NaN value is NaN, so only a tile that is skipped leaves no trace. The band is a window, which
// the reference knows; `doc` has one element, to which every index is clamped.
KERNEL_TEST(patterns, hidden_tiles_are_skipped, "attention_forward") {
  enum { WIDTH = 300, KEYS = 700 };
  if (!strstr(kernel->info->name, "pattern_band")) return;
  for (storage how = DENSE; how <= PACKED_USED; how++) {
    attention_case c = attention_case_for(kernel->info, 0, 0);
    c.q = (attention_side){how, {150, 3, 70}, 0};
    c.k = (attention_side){how, {KEYS, 40, 500}, 0};
    c.batch = 3, c.window_left = WIDTH - 1;
    forward f;
    if (!forward_begin(&f, kernel, &c)) continue;
    *array_row(&f.problem.v, 0, 0, 0) = NAN;
    f.buffers = attention_buffers_new(&c, &f.problem);
    *array_row(&f.problem.v, 0, 0, 0) = 0;
    double zero = 0;
    tensor doc = tensor_input(&(array){.values = &zero, .shape = {1, 1, 1, 1}}, MK_I32, CONTIGUOUS);
    const mk_pattern_argument arguments[] = {{.name = "doc", .tensor = tensor_describe(&doc, 2)},
                                             {.name = "width", .scalar = WIDTH}};
    f.buffers.desc.window_left = 0;
    f.buffers.desc.pattern = "band";
    f.buffers.desc.pattern_arguments = arguments;
    f.buffers.desc.pattern_argument_count = COUNT_OF(arguments);
    forward_replan(&f);
    if (EXPECT_OK(forward_launch(&f, kernel->context, NULL))) forward_verify(&f);
    tensor_free(&doc);
    forward_end(&f);
  }
}
