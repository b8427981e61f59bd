// Bad descriptors are refused on the host, and bad index tensors by the checking call; each with its reason.
#include <string.h>

#include "call.h"
#include "support/gpu.h"

enum { T = 12, H = 2, D = 8, B = 2 };

static void expect_refusal(mk_status got, mk_status wanted, const char *reason, int line) {
  cr_expect(got == wanted && strstr(mk_last_error(), reason), "line %d: %s: \"%s\", expected %s: \"%s\"", line,
            mk_status_name(got), got ? mk_last_error() : "", mk_status_name(wanted), reason);
}

static mk_tensor rows(int tokens) { return mk_tensor3(NULL, MK_BF16, tokens, H, D); }
static mk_tensor packed(int columns) { return mk_tensor2(NULL, MK_F32, H, columns); }
static mk_tensor padded(int columns) { return mk_tensor3(NULL, MK_F32, B, H, columns); }
static mk_tensor indices(int count) { return mk_tensor1(NULL, MK_I32, count); }

static mk_thd_desc valid(mk_thd_op op) {
  const mk_thd_desc all[] = {
      [MK_THD_READ_HALF] = {.out = rows(T / 2), .input = rows(T), .part = MK_THD_FIRST_HALF},
      [MK_THD_CORRECT_SECOND_HALF_LSE] = {.lse = packed(T), .input_lse = packed(T / 2)},
      [MK_THD_READ_SECOND_HALF_LSE] = {.lse = padded(4), .input_lse = padded(8)},
      [MK_THD_CORRECT_OUT] = {.out = rows(T), .input = rows(T), .lse = packed(T), .input_lse = packed(T)},
      [MK_THD_CORRECT_GRAD] = {.out = rows(T), .input = rows(T), .first_half = MK_THD_ADD, .second_half = MK_THD_COPY},
      [MK_THD_PARTITION] = {.out = indices(T / 2), .ranks = 2},
      [MK_THD_TO_RANK_ORDER] = {.out = rows(T), .input = rows(T), .ranks = 2},
      [MK_THD_TO_SEQUENCE_ORDER] = {.out = rows(T), .input = rows(T), .ranks = 2},
      [MK_THD_RING_SPANS] = {.out = mk_tensor4(NULL, MK_I32, 2, 3, 2, B + 1), .ranks = 2},
      [MK_THD_COPY_VALID] = {.out = rows(T), .input = rows(T)},
      [MK_THD_FOLD] = {.out = rows(T), .input = rows(T), .lse = packed(T), .input_lse = packed(T)},
      [MK_THD_ACCUMULATE] = {.out = rows(T), .input = rows(T)}};
  mk_thd_desc d = all[op];
  d.size = sizeof d;
  d.op = op;
  d.cu_seqlens = indices(B + 1);
  return d;
}

static mk_status plan_of(const mk_thd_desc *d, mk_plan *plan) {
  const mk_device device = mk_device_init(80);
  *plan = mk_plan_init();
  return mk_thd_plan(&device, d, plan);
}

#define PLAN_REFUSES(op, change, status, reason)                                                                       \
  do {                                                                                                                 \
    mk_thd_desc d = valid(MK_THD_##op);                                                                                \
    mk_plan plan;                                                                                                      \
    change;                                                                                                            \
    expect_refusal(plan_of(&d, &plan), MK_ERROR_##status, reason, __LINE__);                                           \
  } while (0)

Test(refusals, plans_need_no_gpu_and_give_absent_outputs) {
  for (int op = MK_THD_READ_HALF; op <= MK_THD_ACCUMULATE; op++) {
    mk_thd_desc d = valid((mk_thd_op)op);
    mk_tensor *output = d.out.dtype ? &d.out : &d.lse, wanted = *output;
    mk_plan plan;
    bool is_given = op == MK_THD_CORRECT_SECOND_HALF_LSE || op == MK_THD_COPY_VALID ||
                    (op >= MK_THD_CORRECT_OUT && op <= MK_THD_PARTITION);
    if (!is_given) *output = (mk_tensor){0};
    cr_assert(plan_of(&d, &plan) == MK_OK, "op %d: %s", op, mk_last_error());
    cr_expect(plan.output_count == 1 + (op == MK_THD_FOLD) && plan.workspace_bytes == 0, "op %d", op);
    cr_expect(memcmp(&plan.outputs[0], &wanted, sizeof wanted) == 0, "op %d", op);
    *output = (mk_tensor){0};
    cr_expect(plan_of(&d, &plan) == (is_given ? MK_ERROR_INVALID : MK_OK), "op %d", op);
  }
}

Test(refusals, none_on_any_gpu) {
  static const int capabilities[] = {80, 86, 87, 89, 90, 100, 103, 120, 121};
  for (int i = 0; i < COUNT_OF(capabilities); i++)
    for (int op = MK_THD_READ_HALF; op <= MK_THD_ACCUMULATE; op++) {
      const mk_device device = mk_device_init(capabilities[i]);
      const mk_thd_desc d = valid((mk_thd_op)op);
      mk_plan plan = mk_plan_init();
      cr_expect(mk_thd_plan(&device, &d, &plan) == MK_OK, "sm_%d: %s", capabilities[i], mk_last_error());
    }
}

Test(refusals, fields) {
  PLAN_REFUSES(FOLD, d.op = 0, INVALID, "op is 0");
  PLAN_REFUSES(FOLD, d.size = 0, INVALID, "desc.size is 0");
  PLAN_REFUSES(FOLD, d.reserved = 1, UNSUPPORTED, "does not know");
  PLAN_REFUSES(FOLD, d.ranks = 2, INVALID, "MK_THD_FOLD takes no ranks");
  PLAN_REFUSES(FOLD, d.prior = rows(T), INVALID, "prior and prior_lse must come together");
  PLAN_REFUSES(ACCUMULATE, d.prior_lse = packed(T), INVALID, "takes no prior_lse");
  PLAN_REFUSES(READ_HALF, d.seqlens = indices(B), INVALID, "takes no seqlens");
  PLAN_REFUSES(READ_HALF, d.part = MK_THD_WHOLE, INVALID, "must name a half");
  PLAN_REFUSES(CORRECT_OUT, d.part = 3, INVALID, "part is 3");
  PLAN_REFUSES(CORRECT_GRAD, d.second_half = MK_THD_ADD, UNSUPPORTED, "must differ");
  PLAN_REFUSES(CORRECT_GRAD, d.first_half = MK_THD_COPY, UNSUPPORTED, "must differ");
  PLAN_REFUSES(CORRECT_GRAD, d.first_half = 7, INVALID, "are 7 and 2");
  PLAN_REFUSES(PARTITION, d.rank = 2, INVALID, "rank is 2; it must be from 0 to 1");
  PLAN_REFUSES(PARTITION, d.ranks = 0, INVALID, "ranks is 0");
  PLAN_REFUSES(READ_HALF, d.cu_seqlens = (mk_tensor){0}, INVALID, "needs cu_seqlens");
  PLAN_REFUSES(READ_HALF, d.cu_seqlens = indices(0), INVALID, "cu_seqlens.shape[0] is 0");
  PLAN_REFUSES(READ_HALF, d.cu_seqlens.dtype = MK_F32, INVALID, "cu_seqlens.dtype is f32");
  PLAN_REFUSES(COPY_VALID, d.seqlens = indices(B + 2), INVALID, "seqlens.shape[0] is 4");
  PLAN_REFUSES(FOLD, (d.cu_seqlens = (mk_tensor){0}, d.seqlens = indices(B)), INVALID, "seqlens needs cu_seqlens");
}

Test(refusals, shapes) {
  PLAN_REFUSES(READ_HALF, d.out = rows(T), INVALID, "out.shape[0] is 12; it must be 6");
  PLAN_REFUSES(READ_HALF, d.out.dtype = MK_F16, UNSUPPORTED, "out.dtype is f16");
  PLAN_REFUSES(CORRECT_SECOND_HALF_LSE, d.input_lse = packed(5), INVALID, "input_lse.shape[1] is 5");
  PLAN_REFUSES(CORRECT_SECOND_HALF_LSE, d.input_lse = padded(6), INVALID, "input_lse.rank is 3");
  PLAN_REFUSES(READ_SECOND_HALF_LSE, d.lse = padded(5), INVALID, "lse.shape[2] is 5; it must be 4");
  PLAN_REFUSES(READ_SECOND_HALF_LSE, d.cu_seqlens = indices(B), INVALID, "the number of sequences");
  PLAN_REFUSES(CORRECT_OUT, d.lse = packed(T - 1), INVALID, "the number of tokens, or more");
  PLAN_REFUSES(CORRECT_OUT, d.lse.shape[0] = 1, INVALID, "the number of heads");
  PLAN_REFUSES(CORRECT_OUT, d.part = MK_THD_SECOND_HALF, INVALID, "input.shape[0] is 12; it must be 6");
  PLAN_REFUSES(CORRECT_GRAD, d.first_half = MK_THD_KEEP, INVALID, "input.shape[0] is 12; it must be 6");
  PLAN_REFUSES(PARTITION, d.out = indices(5), INVALID, "must be even");
  PLAN_REFUSES(PARTITION, d.out = indices(1 << 30), UNSUPPORTED, "under 2^31");
  PLAN_REFUSES(TO_RANK_ORDER, d.ranks = 4, INVALID, "multiple of 2 * ranks, 8");
  PLAN_REFUSES(RING_SPANS, d.out.stride[0] += 4, UNSUPPORTED, "must be contiguous");
  PLAN_REFUSES(FOLD, d.input_lse = packed(T + 1), INVALID, "input_lse.shape[1] is 13");
  PLAN_REFUSES(ACCUMULATE, d.input.dtype = MK_E4M3, UNSUPPORTED, "input.dtype is e4m3");
  PLAN_REFUSES(ACCUMULATE, d.out.stride[0] = 0, INVALID, "overlap");
}

// Where an op has no LSE, only a whole token need be a multiple of 16 bytes.
Test(refusals, alignment_of_heads_and_tokens) {
  const mk_tensor small_heads = mk_tensor3(NULL, MK_BF16, T, H, 4), small_tokens = mk_tensor3(NULL, MK_BF16, T, H, 2);
  mk_thd_desc grad = valid(MK_THD_CORRECT_GRAD);
  mk_plan accepted;
  grad.out = grad.input = small_heads;
  cr_expect(plan_of(&grad, &accepted) == MK_OK, "%s", mk_last_error());
  PLAN_REFUSES(CORRECT_OUT, d.out = d.input = small_heads, UNSUPPORTED, "a head of input has 8 bytes");
  PLAN_REFUSES(CORRECT_GRAD, d.out = d.input = small_tokens, UNSUPPORTED, "a token of input has 8 bytes");
  PLAN_REFUSES(COPY_VALID, d.input.stride[0] = 20, UNSUPPORTED, "input.stride[0] is 20");
  PLAN_REFUSES(COPY_VALID, d.input.stride[2] = 2, UNSUPPORTED, "the last stride must be 1");
}

// Gives every tensor its own piece of `memory`.
static mk_thd_desc with_data(mk_thd_desc d, const tensor *memory) {
  mk_tensor *tensors[] = {&d.cu_seqlens, &d.seqlens, &d.out, &d.input, &d.lse, &d.input_lse};
  for (int i = 0; i < COUNT_OF(tensors); i++)
    if (tensors[i]->dtype) tensors[i]->data = memory->data + 1024 * i;
  return d;
}

#define LAUNCH_REFUSES(op, change, reason)                                                                             \
  do {                                                                                                                 \
    mk_thd_desc d = with_data(valid(MK_THD_##op), &memory);                                                            \
    change;                                                                                                            \
    expect_refusal(mk_thd(context, &d, NULL, 0, NULL), MK_ERROR_INVALID, reason, __LINE__);                            \
  } while (0)

Test(refusals, data) {
  mk_context *context = test_context();
  tensor memory = tensor_workspace(8192);
  LAUNCH_REFUSES(READ_HALF, d.out = (mk_tensor){0}, "out.data is NULL");
  LAUNCH_REFUSES(READ_HALF, d.input.data = memory.data + 8, "aligned to 16 bytes");
  LAUNCH_REFUSES(TO_RANK_ORDER, d.out.data = d.input.data, "cannot work in place");
  LAUNCH_REFUSES(READ_SECOND_HALF_LSE, d.lse.data = d.input_lse.data, "cannot work in place");
  LAUNCH_REFUSES(ACCUMULATE, (d.prior = d.out, d.prior.dtype = MK_F32), "out and prior have the same data");
  tensor_free(&memory);
}

static void check_refuses(mk_thd_op op, const int starts[B + 1], const int *lengths, int count, const char *reason) {
  mk_context *context = test_context();
  tensor memory = tensor_workspace(8192);
  mk_thd_desc d = valid(op);
  if (lengths) d.seqlens = indices(count);
  d = with_data(d, &memory);
  gpu_upload(d.cu_seqlens.data, starts, (B + 1) * sizeof *starts);
  if (lengths) gpu_upload(d.seqlens.data, lengths, count * sizeof *lengths);
  expect_refusal(mk_thd_check(context, &d, NULL), MK_ERROR_INVALID, reason, __LINE__);
  tensor_free(&memory);
}

Test(refusals, index_tensors) {
  check_refuses(MK_THD_READ_HALF, (int[]){2, 4, 12}, NULL, 0, "cu_seqlens[0] is 2; it must be 0");
  check_refuses(MK_THD_COPY_VALID, (int[]){-1, 4, 12}, NULL, 0, "cu_seqlens[0] is -1");
  check_refuses(MK_THD_READ_HALF, (int[]){0, 5, 12}, NULL, 0, "cu_seqlens[1] is 5; it must be a multiple of 2");
  check_refuses(MK_THD_CORRECT_GRAD, (int[]){0, 4, 11}, NULL, 0, "cu_seqlens[2] is 11; it must be a multiple of 2");
  check_refuses(MK_THD_READ_HALF, (int[]){0, 8, 6}, NULL, 0, "cu_seqlens[2] is 6; it must not be below");
  check_refuses(MK_THD_READ_HALF, (int[]){0, 8, 14}, NULL, 0, "past the 12 tokens");
  check_refuses(MK_THD_CORRECT_SECOND_HALF_LSE, (int[]){0, 8, 14}, NULL, 0, "past the 12 tokens");
  check_refuses(MK_THD_READ_SECOND_HALF_LSE, (int[]){0, 10, 12}, NULL, 0, "the LSE has room for 8");
  check_refuses(MK_THD_PARTITION, (int[]){0, 6, 12}, NULL, 0, "cu_seqlens[1] is 6; it must be a multiple of 4");
  check_refuses(MK_THD_PARTITION, (int[]){0, 4, 8}, NULL, 0, "it must be the number of tokens, 12");
  check_refuses(MK_THD_TO_SEQUENCE_ORDER, (int[]){0, 4, 8}, NULL, 0, "it must be the number of tokens, 12");
  check_refuses(MK_THD_RING_SPANS, (int[]){0, 4, 12}, (int[]){5, 0}, B, "seqlens[0] is 5; it must be from 0 to 4");
  check_refuses(MK_THD_FOLD, (int[]){0, 4, 12}, (int[]){4, -1}, B, "seqlens[1] is -1");
  check_refuses(MK_THD_COPY_VALID, (int[]){0, 4, 12}, (int[]){0, 3, 2}, B + 1,
                "seqlens[2] is 2; it must be from 3 to 11");
}
