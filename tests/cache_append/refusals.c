// How plans refuse an append, and how the check names a bad index.
#include <math.h>

#include "support/refusal.h"
#include "support/tensor.h"

static mk_cache_append_desc usual_append(void) {
  mk_cache_append_desc d = mk_cache_append_desc_init();
  d.k = d.v = mk_tensor4(NULL, MK_BF16, 2, 3, 2, 64);
  d.k_cache = d.v_cache = mk_tensor4(NULL, MK_BF16, 2, 8, 2, 64);
  d.positions = mk_tensor1(NULL, MK_I32, 2);
  d.cos = d.sin = mk_tensor2(NULL, MK_F32, 10, 16);
  return d;
}

// The usual call, after the changes, is refused with this status and text.
#define REFUSED(status, text, ...)                                                                                     \
  do {                                                                                                                 \
    mk_cache_append_desc d = usual_append();                                                                           \
    __VA_ARGS__;                                                                                                       \
    EXPECT_REFUSAL(CALL, MK_ERROR_##status, text);                                                                     \
  } while (0)

#define CALL mk_cache_append_plan(&device, &d, &plan)
Test(cache_append, is_refused_by_name) {
  const mk_device device = mk_device_init(90);
  const mk_tensor absent = {0};
  mk_plan plan = mk_plan_init();
  REFUSED(UNSUPPORTED, "k.dtype is f32", d.k.dtype = MK_F32);
  REFUSED(UNSUPPORTED, "the head dim of k is 60", d.k.shape[3] = 60);
  REFUSED(UNSUPPORTED, "cos.shape[1] is 12", d.cos.shape[1] = d.sin.shape[1] = 12);
  REFUSED(UNSUPPORTED, "rotary_offset is 4", d.rotary_offset = 4);
  REFUSED(INVALID, "columns 40 to 71 of a head of 64", d.rotary_offset = 40);
  REFUSED(INVALID, "k.rank is 4", d.cu_seqlens = d.positions);
  REFUSED(INVALID, "positions is absent", d.positions = absent);
  REFUSED(INVALID, "positions.shape[0] is 3", d.positions.shape[0] = 3);
  REFUSED(INVALID, "k_cache.shape[0] is 3", d.k_cache.shape[0] = d.v_cache.shape[0] = 3);
  REFUSED(INVALID, "v_cache.shape[1] is 4", d.v_cache.shape[1] = 4);
  REFUSED(INVALID, "a row of k_cache holds 32 columns", d.k_cache.shape[3] = 32);
  REFUSED(INVALID, "overlap", d.k_cache.stride[1] = 0);
  REFUSED(INVALID, "v and v_cache go together", d.v = absent);
  REFUSED(INVALID, "v_format needs v", d.v = d.v_cache = absent, d.v_format = MK_CACHE_Q8_0);
  REFUSED(INVALID, "a cache in q4_0 must be u8", d.k_format = MK_CACHE_Q4_0);
  REFUSED(INVALID, "k_scale is for an e4m3 cache", d.k_scale = mk_tensor1(NULL, MK_F32, 1));
  REFUSED(INVALID, "cos and sin go together", d.sin = absent);
  REFUSED(INVALID, "need cos and sin", d.cos = d.sin = absent, d.interleaved = true);
  REFUSED(INVALID, "need q", d.one_query_position = true);
  REFUSED(INVALID, "give cu_seqlens_q", d.q = mk_tensor3(NULL, MK_BF16, 6, 4, 64));
  REFUSED(INVALID, "k_norm.shape[0] is 32", d.k_norm = mk_tensor1(NULL, MK_F32, 32));
  REFUSED(INVALID, "epsilon needs", d.epsilon = 1e-5f);
  REFUSED(INVALID, "epsilon is nan", d.epsilon = NAN);
}
#undef CALL

static mk_tensor indices(const int *values, int count) {
  const tensor t = tensor_indices(values, count);
  return tensor_describe(&t, 1);
}

#define INDICES(...) indices((int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__}) / sizeof(int))
#define CALL mk_cache_append_check(context, &d, NULL)
Test(cache_append, the_check_names_the_first_bad_entry) {
  mk_context *context = test_context();
  const mk_tensor fine = INDICES(5, 0), table = mk_tensor2(INDICES(0, -1, 1, 2).data, MK_I32, 2, 2);
  REFUSED(INVALID, "positions[1] is 6", d.positions = INDICES(-1, 6));
  REFUSED(INVALID, "seqlens[0] is 4", d.positions = fine, d.seqlens = INDICES(4, 9));
  REFUSED(INVALID, "batch_idx[1] is 2", d.positions = fine, d.batch_idx = INDICES(1, 2));
  REFUSED(INVALID, "page_table[1][1] is 2", d.positions = INDICES(5, 6), d.page_table = table);
  REFUSED(INVALID, "rotary_positions[1] is 8", d.positions = fine, d.rotary_positions = INDICES(7, 8));
  REFUSED(INVALID, "cu_seqlens[2] is 7", d.positions = fine, d.cu_seqlens = INDICES(0, 2, 7),
          d.k = d.v = mk_tensor3(NULL, MK_BF16, 6, 2, 64));
}
