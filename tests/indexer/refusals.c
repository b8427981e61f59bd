// What plans choose and refuse, and what the check names.
#include "call.h"
#include "support/refusal.h"

enum { B = 3, S = 2, H = 64, D = 128, PAGES = 50, P = 64, COLUMNS = 10, TOP = 32 };

static mk_indexer_desc prefill(int64_t queries, int64_t keys) {
  mk_indexer_desc d = mk_indexer_desc_init();
  d.q = mk_tensor3(NULL, MK_E4M3, queries, H, D);
  d.weights = mk_tensor2(NULL, MK_F32, queries, H);
  d.k = mk_tensor2(NULL, MK_E4M3, keys, D);
  d.indices = mk_tensor2(NULL, MK_I32, queries, TOP);
  return d;
}

static mk_indexer_desc decode(void) {
  mk_indexer_desc d = mk_indexer_desc_init();
  d.q = mk_tensor4(NULL, MK_E4M3, B, S, H, D);
  d.weights = mk_tensor3(NULL, MK_F32, B, S, H);
  d.k = mk_tensor3(NULL, MK_E4M3, PAGES, P, D);
  d.page_table = mk_tensor2(NULL, MK_I32, B, COLUMNS);
  d.indices = mk_tensor3(NULL, MK_I32, B, S, TOP);
  return d;
}

static mk_plan plan_of(int compute_capability, mk_indexer_desc d) {
  const mk_device device = mk_device_init(compute_capability);
  mk_plan plan = mk_plan_init();
  cr_assert_eq(mk_indexer_plan(&device, &d, &plan), MK_OK, "%s", mk_last_error());
  return plan;
}

Test(indexer, the_workspace_stops_at_the_slab) {
  require_all_kernels();
  cr_expect_str_eq(plan_of(90, decode()).kernel, "indexer_h64_e4m3_wgmma_sm90a");
  cr_expect_str_eq(plan_of(120, decode()).kernel, "indexer_h64_e4m3_mma_portable");
  cr_expect_eq(plan_of(90, decode()).workspace_bytes, 4L * B * S * COLUMNS * P);
  cr_expect_eq(plan_of(90, prefill(1 << 20, 1 << 20)).workspace_bytes, 128 << 20);
  for (int64_t queries = 1; queries < 100000; queries += 1 + queries / 8) {
    mk_indexer_desc fewer = prefill(queries - 1, 5000), more = prefill(queries, 5000);
    fewer.slab_bytes = more.slab_bytes = 3000001;
    cr_assert_leq(plan_of(90, fewer).workspace_bytes, plan_of(90, more).workspace_bytes);
    cr_assert_leq(plan_of(90, more).workspace_bytes, 3000001);
  }
}

#define REFUSES(change, status, text)                                                                                  \
  do {                                                                                                                 \
    const mk_device device = mk_device_init(90);                                                                       \
    mk_indexer_desc d = decode();                                                                                      \
    mk_plan plan = mk_plan_init();                                                                                     \
    change;                                                                                                            \
    EXPECT_REFUSAL(mk_indexer_plan(&device, &d, &plan), MK_ERROR_##status, text);                                      \
  } while (0)

Test(indexer, refusals_name_their_field) {
  require_all_kernels();
  const mk_tensor none = {0}, with_scales = mk_tensor4(NULL, MK_U8, PAGES, P, 1, D + 4);
  REFUSES(d.q.dtype = MK_F32, UNSUPPORTED, "q.dtype is f32");
  REFUSES(d.q.shape[2] = 65, UNSUPPORTED, "q has 65 heads");
  REFUSES(d.q.shape[3] = 72, UNSUPPORTED, "head dim is 72");
  REFUSES(d.weights = none, INVALID, "weights is absent");
  REFUSES(d.weights.shape[2] = 32, INVALID, "weights.shape[2] is 32");
  REFUSES(d.k.dtype = MK_BF16, UNSUPPORTED, "k.dtype is bf16");
  REFUSES(d.k.stride[1] = D + 4, UNSUPPORTED, "k.stride[1]");
  REFUSES(d.k_scale = mk_tensor2(NULL, MK_F32, PAGES, 1), INVALID, "k_scale.shape[1] is 1");
  REFUSES((d.k = with_scales, d.k_scale = mk_tensor2(NULL, MK_F32, PAGES, P)), INVALID, "holds its own scales");
  REFUSES((d.k = with_scales, d.k.shape[3] = D), INVALID, "k.shape[3] is 128");
  REFUSES(d.page_table = none, INVALID, "k.shape[0] is 50");
  REFUSES(d.page_table.shape[0] = 1, INVALID, "page_table.shape[0] is 1");
  REFUSES((d = prefill(B, 9), d.page_table = decode().page_table), INVALID, "page_table is given");
  REFUSES(d.end = mk_tensor1(NULL, MK_I32, B), INVALID, "end.rank is 1");
  REFUSES(d.indices = none, INVALID, "both absent");
  REFUSES(d.indices.stride[1] = 0, INVALID, "overlap");
  REFUSES((d.indices = none, d.scores = d.weights, d.physical = true), INVALID, "physical is set without indices");
  REFUSES(d.slab_bytes = -1, INVALID, "slab_bytes is -1");
  REFUSES((d = prefill(1 << 20, 9), d.slab_bytes = 1), UNSUPPORTED, "slab_bytes would make 262144 slabs");
  REFUSES(d.family = MK_FAMILY_TCGEN05, UNSUPPORTED, "family is tcgen05");
  REFUSES(d.q.dtype = d.k.dtype = MK_BF16, NOT_IN_BUNDLE, "op = \"indexer\", dtype = \"bf16\", heads = 64");
}

KERNEL_TEST(indexer, the_check_names_the_first_bad_entry, "indexer") {
  indexer_case c = indexer_case_for(kernel, "check", 2, 12, 3);
  c.keeping = PAGED, c.sequences = 2, c.page_size = 4, c.has_ranges = true, c.layout = SLICED;
  const struct {
    int input, index, value;
    const char *text;
  } changes[] = {{PAGE_TABLE, 5, -7, NULL}, // no query reaches it
                 {PAGE_TABLE, 4, 6, "page_table[1][1] is 6; k has 6 pages"},
                 {START, 1, -1, "start[0][1] is -1"},
                 {END, 2, 13, "end[1][0] is 13; it must be from 0 to 12"}};
  for (int i = 0; i < COUNT_OF(changes); i++) {
    indexer_call call;
    if (!indexer_begin(&call, kernel, &c)) return;
    array_fill(&call.inputs[START], 1);
    array_fill(&call.inputs[END], 8);
    call.inputs[changes[i].input].values[changes[i].index] = changes[i].value;
    indexer_upload(&call);
    if (changes[i].text)
      EXPECT_REFUSAL(mk_indexer_check(kernel->context, &call.desc, NULL), MK_ERROR_INVALID, changes[i].text);
    else
      EXPECT_OK(mk_indexer_check(kernel->context, &call.desc, NULL));
    indexer_end(&call);
  }
}
