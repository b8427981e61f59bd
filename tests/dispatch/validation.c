// A descriptor with one thing wrong is refused with the field, the value and the rule.
#include <math.h>
#include <pthread.h>

#include "calls.h"
#include "support/random.h"

// Applies `change` to a fresh `d`.
#define REFUSED(start, change, status, text)                                                                           \
  do {                                                                                                                 \
    mk_attention_desc d = start(128);                                                                                  \
    change;                                                                                                            \
    EXPECT_REFUSAL(plan_on(90, &d, NULL), status, text);                                                               \
  } while (0)
#define INVALID(change, text) REFUSED(dense_call, change, MK_ERROR_INVALID, text)
#define INVALID_PACKED(change, text) REFUSED(packed_call, change, MK_ERROR_INVALID, text)
#define UNSUPPORTED(change, text) REFUSED(dense_call, change, MK_ERROR_UNSUPPORTED, text)

static mk_tensor indices(int64_t count) { return mk_tensor1(NULL, MK_I32, count); }
static mk_tensor floats(int64_t count) { return mk_tensor1(NULL, MK_F32, count); }

Test(validation, dtypes_and_ranks) {
  INVALID(d.q = (mk_tensor){0}, "q.dtype is absent");
  INVALID(d.q.dtype = MK_I32, "q.dtype is i32; it must be ");
  INVALID(d.k.dtype = (mk_dtype)99, "k.dtype is unknown");
  UNSUPPORTED(d.v.dtype = MK_F16, "v.dtype is f16; it must be bf16");
  INVALID(d.q.rank = 2, "q.rank is 2");
  INVALID(d.k.rank = 77, "k.rank is 77");
  INVALID(d.out.rank = -1, "out.rank is -1");
  UNSUPPORTED(d.lse = mk_tensor3(NULL, MK_BF16, 2, 8, 1000), "lse.dtype is bf16; it must be f32");
  INVALID(d.lse = mk_tensor3(NULL, MK_NONE, 2, 8, 1000), "lse.dtype is absent");
  UNSUPPORTED(d.k.dtype = d.v.dtype = MK_F16, "f16");
}

Test(validation, shapes) {
  INVALID(d.q.shape[1] = -4, "q.shape[1] is -4");
  INVALID(d.k.shape[3] = 64, "k.shape[3] is 64; it must be 128");
  INVALID(d.v.shape[1] = 2999, "v.shape[1] is 2999; it must be 3000");
  INVALID(d.k.shape[0] = d.v.shape[0] = 3, "k.shape[0] is 3; it must be 2");
  INVALID(d.k.shape[2] = d.v.shape[2] = 3, "q has 8 heads and k has 3");
  INVALID(d.k.shape[2] = d.v.shape[2] = 0, "k has 0");
  INVALID(d.out.shape[1] = 999, "out.shape[1] is 999; it must be 1000");
  INVALID(d.lse = mk_tensor3(NULL, MK_F32, 2, 1000, 8), "lse.shape[1] is 1000; it must be 8");
  UNSUPPORTED(d = dense_call(100), "100; it must be a positive multiple of 8");
  UNSUPPORTED(d = dense_call(0), "positive multiple of 8");
  UNSUPPORTED(d = dense_call(1024), "1024");
  UNSUPPORTED(d.q.shape[1] = INT64_C(1) << 32, "q.shape[1] is 4294967296");
  UNSUPPORTED(d.k.shape[1] = d.v.shape[1] = 1 << 30, "k has 1073741824 rows");
}

Test(validation, strides) {
  UNSUPPORTED(d.q.stride[3] = 2, "q.stride[3] is 2; the last stride must be 1");
  UNSUPPORTED(d.v.stride[1] += 4, "v.stride[1] is 260; it must be a multiple of 16 bytes");
  UNSUPPORTED(d.k.stride[1] = -256, "k.stride[1] is -256");
  UNSUPPORTED(d.k.stride[0] = INT64_C(1) << 50, "k.stride[0]");
  INVALID(d.out.stride[2] = 0, "out.stride[2] is 0");
  INVALID(d.out.stride[1] = 512, "overlap");
  INVALID(d.lse = mk_tensor3_strided(NULL, MK_F32, 2, 8, 1000, 8000, 999, 1), "overlap");

  mk_attention_desc d = dense_call(128);
  d.k.shape[2] = d.v.shape[2] = 1;
  d.k.stride[2] = -3;
  cr_expect_eq(plan_on(90, &d, NULL), MK_OK, "nothing steps along an axis of one entry: %s", mk_last_error());
}

Test(validation, index_tensors) {
  INVALID(d.cu_seqlens_q = indices(3), "q.rank is 4; it must be 3 with cu_seqlens_q");
  INVALID(d.cu_seqlens_k = indices(3), "k.rank is 4; it must be 3 with cu_seqlens_k");
  INVALID(d.seqlens_k = indices(3), "seqlens_k.shape[0] is 3; it must be 2");
  INVALID(d.seqlens_q = floats(2), "seqlens_q.dtype is f32; it must be i32");
  INVALID(d.batch_idx = indices(1), "batch_idx.shape[0] is 1; it must be 2");
  INVALID(d.page_table = mk_tensor2(NULL, MK_I32, 2, 5), "page_table needs the lengths");
  INVALID_PACKED(d.cu_seqlens_q = (mk_tensor){0}, "q.rank is 3");
  INVALID_PACKED(d.cu_seqlens_q = indices(0), "cu_seqlens_q.shape[0] is 0");
  INVALID_PACKED(d.cu_seqlens_k = indices(3), "cu_seqlens_k.shape[0] is 3; it must be 4");
  INVALID_PACKED(d.batch_idx = indices(3), "batch_idx needs a dense or paged k");
  REFUSED(packed_call, d.cu_seqlens_q.stride[0] = 2, MK_ERROR_UNSUPPORTED, "cu_seqlens_q.stride[0] is 2");
}

Test(validation, logits) {
  INVALID(d.scale = NAN, "scale is nan; it must be finite");
  INVALID(d.scale = INFINITY, "scale is inf");
  UNSUPPORTED(d.scale = -0.5f, "scale is -0.5");
  INVALID(d.softcap = -1, "softcap is -1");
  INVALID(d.sinks = floats(2), "sinks.shape[0] is 2; it must be 8");
  INVALID(d.alibi_slopes = mk_tensor2(NULL, MK_F32, 3, 8), "alibi_slopes.shape[0] is 3; it must be 2");
  INVALID(d.mask = mk_tensor4(NULL, MK_F32, 1, 1, 1000, 2000), "mask.shape[3] is 2000; it must be 3000");
  INVALID(d.k_scale = floats(1), "k_scale");
  INVALID(d.q_scale = floats(1), "q_scale");
  INVALID(d.family = (mk_family)9, "family is 9");
}

Test(validation, a_feature_that_no_kernel_here_has_is_refused_by_name) {
  static const char *const names[] = {"softcap", "alibi", "mask", "page"};
  mk_attention_desc calls[] = {dense_call(128), dense_call(128), dense_call(128), dense_call(256)};
  calls[0].softcap = 30;
  calls[1].alibi_slopes = floats(8);
  calls[2].mask = mk_tensor4(NULL, MK_BF16, 1, 1, 1000, 3000);
  calls[3].page_table = mk_tensor2(NULL, MK_I32, 2, 1);
  calls[3].seqlens_k = indices(2);
  for (int i = 0; i < COUNT_OF(calls); i++) {
    mk_status status = plan_on(90, &calls[i], NULL);
    cr_expect(status == MK_ERROR_UNSUPPORTED || status == MK_ERROR_NOT_IN_BUNDLE, "%s was accepted", names[i]);
    cr_expect(strstr(mk_last_error(), names[i]), "no word of %s in: %s", names[i], mk_last_error());
  }
}

Test(validation, null_arguments) {
  mk_attention_desc d = dense_call(128);
  mk_device device = mk_device_init(90);
  mk_plan plan = mk_plan_init();
  EXPECT_REFUSAL(mk_attention_forward_plan(NULL, &d, &plan), MK_ERROR_INVALID, "device is NULL");
  EXPECT_REFUSAL(mk_attention_forward_plan(&device, NULL, &plan), MK_ERROR_INVALID, "desc is NULL");
  EXPECT_REFUSAL(mk_attention_forward_plan(&device, &d, NULL), MK_ERROR_INVALID, "plan is NULL");
  EXPECT_REFUSAL(mk_attention_forward(NULL, &d, NULL, 0, NULL), MK_ERROR_INVALID, "context is NULL");
  EXPECT_REFUSAL(mk_attention_check(NULL, &d, NULL), MK_ERROR_INVALID, "context is NULL");
  EXPECT_REFUSAL(mk_create(NULL, 0), MK_ERROR_INVALID, "context is NULL");
  cr_expect_null(mk_device_of(NULL));
  mk_destroy(NULL);
}

static void *fail_another_way(void *unused) {
  cr_expect_str_empty(mk_last_error());
  INVALID(d.q.rank = 2, "q.rank");
  return unused;
}

Test(validation, each_thread_has_its_own_last_error) {
  pthread_t other;
  INVALID(d.softcap = -1, "softcap");
  pthread_create(&other, NULL, fail_another_way, NULL);
  pthread_join(other, NULL);
  cr_expect(strstr(mk_last_error(), "softcap"), "%s", mk_last_error());
}

static void damage(mk_attention_desc *d, rng *r) {
  static const int64_t values[] = {0,  1,    -1,    2,       3,         4,         5,         8,
                                   64, 1000, 65536, 1 << 28, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
  mk_tensor *tensors[] = {
      &d->q,         &d->k,         &d->v,         &d->out,        &d->lse,  &d->cu_seqlens_q, &d->cu_seqlens_k,
      &d->seqlens_q, &d->seqlens_k, &d->batch_idx, &d->page_table, &d->mask, &d->sinks};
  mk_tensor *t = RNG_PICK(r, tensors);
  int64_t value = RNG_PICK(r, values);
  int axis = rng_between(r, 0, 3);
  switch (rng_between(r, 0, 6)) {
  case 0:
    t->dtype = (mk_dtype)value;
    break;
  case 1:
    t->rank = (int32_t)value;
    break;
  case 2:
    t->shape[axis] = value;
    break;
  case 3:
    t->stride[axis] = value;
    break;
  case 4:
    d->q.shape[axis] = d->k.shape[axis] = d->v.shape[axis] = value;
    d->out = (mk_tensor){0};
    break;
  case 5:
    *t = mk_tensor1(NULL, MK_I32, value);
    break;
  default:
    *(axis % 2 ? &d->window_left : &d->window_right) = (int32_t)value;
  }
}

Test(validation, a_damaged_descriptor_is_planned_or_refused_but_never_a_crash) {
  rng r = rng_named("damaged descriptors");
  int accepted = 0, refused = 0;
  for (int round = 0; round < 50000; round++) {
    mk_attention_desc d = round % 2 ? dense_call(64) : packed_call(128);
    mk_plan plan = mk_plan_init();
    for (int changes = rng_between(&r, 1, 3); changes > 0; changes--) damage(&d, &r);
    mk_status status = plan_on(round % 3 ? 90 : 86, &d, &plan);
    accepted += status == MK_OK;
    refused += status != MK_OK;
    bool sound = status == MK_OK ? plan.kernel && plan.workspace_bytes < (size_t)1 << 40
                                 : status <= MK_ERROR_NOT_IN_BUNDLE && strlen(mk_last_error()) > 10 && !plan.kernel;
    case_assert(sound, "round %d: %s: %s", round, mk_status_name(status), mk_last_error());
  }
  cr_expect(accepted > 1000 && refused > 1000, "%d accepted and %d refused", accepted, refused);
}
