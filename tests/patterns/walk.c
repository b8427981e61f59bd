// The map of tiles, lists of blocks and dropout, against the reference.
#include <math.h>

#include "attention/forward.h"
#include "support/refusal.h"

#define WALK_TEST(name) KERNEL_TEST(walk, name, "attention_forward")

// calls.c gives that pattern its arguments.
static bool is_band(const test_kernel *kernel) { return strstr(kernel->info->name, "pattern_band"); }

WALK_TEST(random_calls) {
  rng r = rng_named(kernel->info->name);
  for (int i = 0; i < (is_band(kernel) ? 0 : kernel->emulated ? 12 : 100); i++) {
    const attention_case c = attention_case_random(kernel->info, &r, 300, 700);
    forward_check(kernel, &c);
  }
}

// Lines of several words, in which only some partial tiles are cached, for heads that share them and for one alone.
WALK_TEST(long_lines) {
  for (int i = 0; i < (is_band(kernel) ? 0 : 3); i++) {
    attention_case c = attention_case_for(kernel->info, 20, 37 * tile_n(kernel) + 5);
    c.heads = i ? 2 : 1;
    c.block_q = c.block_k = i == 2 ? 128 : 0;
    c.deviation = 2;
    forward_check(kernel, &c);
  }
}

// Hopper speculates on long, flat rows, and must stop for the partial tiles among the whole ones.
WALK_TEST(flat_rows_with_a_few_partial_tiles) {
  enum { QUERIES = 70, TILE = 128, KEYS = 12 * TILE };
  attention_case c = attention_case_for(kernel->info, QUERIES, KEYS);
  c.heads = 2, c.scale = 0.04f;
  forward f;
  if (!c.as_sieve || !forward_begin(&f, kernel, &c)) return;
  for (int i = 0; i < QUERIES; i++)
    for (int j = 0; j < KEYS; j++) {
      const bool is_hidden = j / TILE == 6 || ((j / TILE == 3 || j / TILE == 7) && (i + j) % 3);
      array_row(&f.problem.mask, 0, 0, i)[j] = is_hidden ? -INFINITY : 0;
    }
  forward_run(&f);
  forward_end(&f);
}

// Releases asked for less workspace than the map takes.
WALK_TEST(a_pattern_runs_without_its_map) {
  attention_case c = attention_case_for(kernel->info, 140, 300);
  c.heads = 2;
  forward f;
  if (!c.as_sieve || !forward_begin(&f, kernel, &c)) return;
  forward_upload(&f);
  if (EXPECT_OK(mk_attention_forward(kernel->context, &f.buffers.desc, f.workspace.data, 256, NULL)))
    forward_verify(&f);
  forward_end(&f);
}

// The block at (row, column) by its definition. The window hides a block, but does not make it partial.
static block_kind kind_of_block(const attention_problem *p, int sequence, int row, int column) {
  const attention_sequence *s = &p->sequences[sequence];
  bool in_window = false, shows = false, hides = false;
  for (int i = row * p->block_q; i < (row + 1) * p->block_q && i < s->q_length; i++)
    for (int j = column * p->block_k; j < (column + 1) * p->block_k && j < s->k_length; j++) {
      const attention_row window = attention_row_at(p, sequence, 0, i);
      in_window |= j >= window.first_key && j < window.end_key;
      *(array_row(&p->mask, sequence, 0, i)[j] == 0 ? &shows : &hides) = true;
    }
  return !in_window || !shows ? HIDDEN_BLOCK : hides ? PARTIAL_BLOCK : FULL_BLOCK;
}

static void expect_lists(const forward *f, block_kind kind) {
  array counts = tensor_download("counts", &f->buffers.block_counts[kind == FULL_BLOCK]);
  array indices = tensor_download("indices", &f->buffers.block_indices[kind == FULL_BLOCK]);
  for (int sequence = 0; sequence < indices.shape[0]; sequence++)
    for (int row = 0; row < indices.shape[2]; row++) {
      const double *list = array_row(&indices, sequence, 0, row);
      int count = 0;
      for (int column = 0; column < indices.shape[3]; column++)
        if (kind_of_block(&f->problem, sequence, row, column) == kind)
          case_expect(list[count++] == column, "list %d of kind %d lacks block %d", row, kind, column);
      case_expect(array_row(&counts, 0, sequence, 0)[row] == count, "list %d of kind %d has %d", row, kind, count);
    }
  array_free(&counts);
  array_free(&indices);
}

WALK_TEST(block_mask_lists_what_is_visible) {
  for (storage how = DENSE; how <= PACKED; how++) {
    attention_case c = attention_case_for(kernel->info, 0, 0);
    c.q = (attention_side){how, {270, 3}, 0};
    c.k = (attention_side){how, {600, 140}, 0};
    c.batch = 2, c.causal = how != DENSE_USED, c.list_axes = MASK_BATCH;
    c.block_q = 128, c.block_k = how == DENSE_USED ? 256 : 128;
    forward f;
    if (!c.as_sieve || !forward_begin(&f, kernel, &c)) continue;
    forward_upload(&f);
    array_free(&f.problem.blocks); // the lists that follow hide no more than the pattern does
    f.problem.blocks = (array){0};
    mk_plan plan = mk_plan_init();
    EXPECT_OK(mk_block_mask_plan(mk_device_of(kernel->context), &f.buffers.desc, &plan));
    tensor workspace = tensor_workspace(plan.workspace_bytes);
    EXPECT_OK(mk_block_mask(kernel->context, &f.buffers.desc, workspace.data, plan.workspace_bytes, NULL));
    if (EXPECT_OK(forward_launch(&f, kernel->context, NULL))) forward_verify(&f);
    expect_lists(&f, PARTIAL_BLOCK);
    expect_lists(&f, FULL_BLOCK);
    tensor_check_guards("workspace", &workspace);
    tensor_free(&workspace);
    forward_end(&f);
  }
}

static void expect_named(const forward *f, mk_context *context, const tensor *list, int32_t value, const char *text) {
  int32_t good = 0;
  gpu_download(&good, list->data, sizeof good);
  gpu_upload(list->data, &value, sizeof value);
  EXPECT_REFUSAL(mk_attention_check(context, &f->buffers.desc, NULL), MK_ERROR_INVALID, text);
  gpu_upload(list->data, &good, sizeof good);
}

WALK_TEST(the_checking_call_names_a_bad_list) {
  attention_case c = attention_case_for(kernel->info, 140, 300);
  c.block_q = c.block_k = 128;
  const int32_t one = 1;
  forward f;
  if (!c.as_sieve || !forward_begin(&f, kernel, &c)) return;
  forward_upload(&f);
  gpu_upload(f.buffers.block_counts[1].data, &one, sizeof one);
  EXPECT_OK(mk_attention_check(kernel->context, &f.buffers.desc, NULL));
  expect_named(&f, kernel->context, &f.buffers.block_counts[0], 4,
               "kv_num_blocks[0][0][0] is 4; it must be from 0 to 3");
  expect_named(&f, kernel->context, &f.buffers.block_indices[1], 3, "full_kv_indices[0][0][0][0] is 3; k has 3 blocks");
  forward_end(&f);
}

static mk_attention_desc listed_call(void) {
  mk_attention_desc d = mk_attention_desc_init();
  d.q = d.k = d.v = mk_tensor4(NULL, MK_F16, 2, 300, 4, 32);
  d.kv_num_blocks = d.full_kv_num_blocks = mk_tensor3(NULL, MK_I32, 1, 4, 3);
  d.kv_indices = d.full_kv_indices = mk_tensor4(NULL, MK_I32, 1, 4, 3, 3);
  d.dropout = 0.5f;
  d.dropout_seed = mk_tensor1(NULL, MK_I64, 2);
  return d;
}

#define REFUSED(planner, change, status, text)                                                                         \
  do {                                                                                                                 \
    const mk_device device = mk_device_init(90);                                                                       \
    mk_attention_desc d = listed_call();                                                                               \
    mk_plan plan = mk_plan_init();                                                                                     \
    (change);                                                                                                          \
    EXPECT_REFUSAL(mk_##planner##_plan(&device, &d, &plan), status, text);                                             \
  } while (0)

Test(walk, bad_lists_are_refused_by_name) {
  REFUSED(attention_forward, d.block_q = 64, MK_ERROR_UNSUPPORTED, "block_q is 64");
  REFUSED(attention_forward, d.block_k = -128, MK_ERROR_INVALID, "block_k is -128");
  REFUSED(attention_forward, d.kv_num_blocks = (mk_tensor){0}, MK_ERROR_INVALID, "kv_num_blocks.dtype is absent");
  REFUSED(attention_forward, d.full_kv_indices = (mk_tensor){0}, MK_ERROR_INVALID, "full_kv_indices.dtype is absent");
  REFUSED(attention_forward, d.kv_num_blocks.shape[1] = 2, MK_ERROR_INVALID, "the number of heads, or 1");
  REFUSED(attention_forward, d.kv_num_blocks.shape[2] = 2, MK_ERROR_INVALID, "the number of blocks of queries");
  REFUSED(attention_forward, d.kv_indices.shape[0] = 2, MK_ERROR_INVALID, "kv_indices.shape[0] is 2");
  REFUSED(attention_forward, d.batch_invariant = true, MK_ERROR_UNSUPPORTED, "kv_num_blocks does not go with");
  REFUSED(attention_forward, d.family = MK_FAMILY_MMA, MK_ERROR_NOT_IN_BUNDLE, "dropout = true, block_mask = true");
  REFUSED(block_mask, d.kv_indices.shape[3] = d.full_kv_indices.shape[3] = 2, MK_ERROR_INVALID, "blocks of keys");
  REFUSED(block_mask, d.mask = mk_tensor4(NULL, MK_F32, 2, 1, 1, 300), MK_ERROR_INVALID, "as sequences differ");
  REFUSED(block_mask, d.pattern = "other", MK_ERROR_NOT_IN_BUNDLE, "op = \"block_mask\", pattern = \"other\"");
}

Test(walk, bad_dropout_and_padding_are_refused_by_name) {
  REFUSED(attention_forward, d.dropout = 1, MK_ERROR_INVALID, "dropout is 1");
  REFUSED(attention_forward, d.dropout = NAN, MK_ERROR_INVALID, "from 0 to under 1");
  REFUSED(attention_forward, d.dropout_seed = (mk_tensor){0}, MK_ERROR_INVALID, "dropout needs dropout_seed");
  REFUSED(attention_forward, d.dropout_seed.dtype = MK_I32, MK_ERROR_INVALID, "dropout_seed.shape[0] is 2");
  REFUSED(attention_forward, d.leftpad_k = mk_tensor1(NULL, MK_I32, 2), MK_ERROR_INVALID, "leftpad_k needs");
}
