/* Runs each pattern of patterns.lua, and checks it against a plain loop.
 *
 *   moonkiln generate patterns.lua --embed -o bundle
 *   cc -Ibundle patterns.c -ldl -lm && ./a.out
 */
#define MOONKILN_IMPLEMENTATION
#include "moonkiln.h"

#include "device_memory.h"

#include <math.h>

enum { BATCH = 2, TOKENS = 400, HEADS = 2, HEAD_DIM = 32, BLOCKS = (TOKENS + 127) / 128 };
enum { WIDTH = 20, RADIUS = 2, REACH = 128, BUCKETS = 16, DRAFTS = 15 };

typedef uint16_t rows[BATCH][TOKENS][HEADS][HEAD_DIM];
static rows q, k, v, out;

/* The patterns' tensors. */
static int32_t doc[BATCH][TOKENS], prompt[BATCH] = {300, 7}, bucket[2 * REACH + 1], ancestors[DRAFTS];
static float bias[HEADS][BUCKETS], slope[HEADS] = {0.25f, 0.0625f};
static uint16_t mask[TOKENS][TOKENS];

static void fill_tensors(void) {
  for (int i = 0; i < TOKENS; i++) doc[0][i] = (i >= 5) + (i >= 390), doc[1][i] = i / 150;
  for (int i = 0; i <= 2 * REACH; i++) bucket[i] = (i > REACH) * BUCKETS / 2 + (int)log2(abs(i - REACH) + 1);
  for (int i = 0; i < HEADS * BUCKETS; i++) bias[i / BUCKETS][i % BUCKETS] = (float)(i * 7 % 5);
  for (int i = 0; i < DRAFTS; i++) ancestors[i] = 1 << i | (i ? ancestors[(i - 1) / 2] : 0);
  for (int i = 0; i < TOKENS; i++)
    for (int j = 0; j < TOKENS; j++) mask[i][j] = bf16_from_float(j <= i ? (float)(j - i) : -INFINITY);
}

/* What each pattern adds to a score. */
typedef double addend(int b, int h, int i, int j);

static double only_if(bool visible) { return visible ? 0 : -INFINITY; }

static double documents(int b, int h, int i, int j) { return (void)h, only_if(doc[b][i] == doc[b][j] && j <= i); }

static double prefix_lm(int b, int h, int i, int j) { return (void)h, only_if(j < prompt[b] || j <= i); }

static double neighbourhood(int b, int h, int i, int j) {
  return (void)b, (void)h, only_if(abs(i / WIDTH - j / WIDTH) <= RADIUS && abs(i % WIDTH - j % WIDTH) <= RADIUS);
}

static double t5(int b, int h, int i, int j) {
  return (void)b, bias[h][bucket[REACH + (int)fmin(fmax(j - i, -REACH), REACH)]];
}

static double ggml_alibi(int b, int h, int i, int j) { return (void)b, slope[h] * bf16_to_float(mask[i][j]); }

static double draft_tree(int b, int h, int i, int j) {
  return (void)b, (void)h, only_if(j < TOKENS - DRAFTS || ancestors[i] >> (j - (TOKENS - DRAFTS)) & 1);
}

/* How many of one row's elements are further from the exact answer than rounding to bf16 explains. */
static int wrong_in_row(addend *added, int b, int h, int i) {
  double weighted[HEAD_DIM] = {0}, total = 0;
  int wrong = 0;
  for (int j = 0; j < TOKENS; j++) {
    double dot = 0;
    for (int d = 0; d < HEAD_DIM; d++) dot += bf16_to_float(q[b][i][h][d]) * bf16_to_float(k[b][j][h][d]);
    const double weight = exp(dot / sqrt(HEAD_DIM) + added(b, h, i, j));
    for (int d = 0; d < HEAD_DIM; d++) weighted[d] += weight * bf16_to_float(v[b][j][h][d]);
    total += weight;
  }
  for (int d = 0; d < HEAD_DIM; d++) wrong += !(fabs(bf16_to_float(out[b][i][h][d]) - weighted[d] / total) < 0.016);
  return wrong;
}

typedef struct example {
  const char *pattern;
  addend *added;
  int queries;
  size_t argument_count;
  mk_pattern_argument arguments[2];
} example;

/* Optional: finds the visible blocks once, so that the layers that share a pattern need not each look for them. */
static void add_block_mask(mk_context *context, mk_attention_desc *desc) {
  const size_t bytes = sizeof(int32_t) * BATCH * BLOCKS * BLOCKS;
  mk_tensor *lists[] = {&desc->kv_num_blocks, &desc->kv_indices, &desc->full_kv_num_blocks, &desc->full_kv_indices};
  mk_plan plan = mk_plan_init();
  must(mk_block_mask_plan(mk_device_of(context), desc, &plan));
  for (int i = 0; i < 4; i++) *lists[i] = plan.outputs[i], lists[i]->data = device_new(NULL, bytes);
  void *workspace = device_new(NULL, plan.workspace_bytes);
  must(mk_block_mask(context, desc, workspace, plan.workspace_bytes, NULL));
  device_free(workspace);
}

static int run(mk_context *context, mk_attention_desc desc, const example *e) {
  desc.q.shape[1] = desc.out.shape[1] = e->queries;
  desc.pattern = e->pattern;
  desc.pattern_arguments = e->arguments;
  desc.pattern_argument_count = e->argument_count;
  if (e->added == documents) add_block_mask(context, &desc);

  mk_plan plan = mk_plan_init();
  must(mk_attention_forward_plan(mk_device_of(context), &desc, &plan));
  void *workspace = device_new(NULL, plan.workspace_bytes);
  must(mk_attention_forward(context, &desc, workspace, plan.workspace_bytes, NULL));
  device_read(out, desc.out.data, sizeof out);
  void *buffers[] = {workspace, desc.kv_num_blocks.data, desc.kv_indices.data, desc.full_kv_num_blocks.data,
                     desc.full_kv_indices.data};
  for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) device_free(buffers[i]);

  int wrong = 0;
  for (int row = 0; row < BATCH * HEADS * e->queries; row++)
    wrong += wrong_in_row(e->added, row % BATCH, row / BATCH % HEADS, row / BATCH / HEADS);
  printf("%s: %d wrong\n", e->pattern, wrong);
  return wrong;
}

#define UPLOAD(array) device_new(array, sizeof(array))

int main(void) {
  mk_context *context = NULL;
  must(mk_create(&context, 0));
  device_open();
  fill_tensors();
  bf16_fill_random((uint16_t *)q, sizeof q / sizeof(uint16_t), 1);
  bf16_fill_random((uint16_t *)k, sizeof k / sizeof(uint16_t), 2);
  bf16_fill_random((uint16_t *)v, sizeof v / sizeof(uint16_t), 3);

  mk_attention_desc desc = mk_attention_desc_init();
  desc.q = desc.k = desc.v = desc.out = mk_tensor4(NULL, MK_BF16, BATCH, TOKENS, HEADS, HEAD_DIM);
  desc.q.data = UPLOAD(q), desc.k.data = UPLOAD(k), desc.v.data = UPLOAD(v), desc.out.data = UPLOAD(out);

  const example gallery[] = {
      {"documents", documents, TOKENS, 1, {{.name = "doc", .tensor = mk_tensor2(UPLOAD(doc), MK_I32, BATCH, TOKENS)}}},
      {"prefix_lm", prefix_lm, TOKENS, 1, {{.name = "prompt", .tensor = mk_tensor1(UPLOAD(prompt), MK_I32, BATCH)}}},
      {"neighbourhood",
       neighbourhood,
       TOKENS,
       2,
       {{.name = "width", .scalar = WIDTH}, {.name = "radius", .scalar = RADIUS}}},
      {"t5",
       t5,
       TOKENS,
       2,
       {{.name = "bucket", .tensor = mk_tensor1(UPLOAD(bucket), MK_I32, 2 * REACH + 1)},
        {.name = "bias", .tensor = mk_tensor2(UPLOAD(bias), MK_F32, HEADS, BUCKETS)}}},
      {"ggml_alibi",
       ggml_alibi,
       TOKENS,
       2,
       {{.name = "slope", .tensor = mk_tensor1(UPLOAD(slope), MK_F32, HEADS)},
        {.name = "mask", .tensor = mk_tensor2(UPLOAD(mask), MK_BF16, TOKENS, TOKENS)}}},
      {"draft_tree",
       draft_tree,
       DRAFTS,
       1,
       {{.name = "ancestors", .tensor = mk_tensor1(UPLOAD(ancestors), MK_I32, DRAFTS)}}},
  };
  int wrong = 0;
  for (const example *e = gallery; e < gallery + sizeof gallery / sizeof *gallery; e++) {
    wrong += run(context, desc, e);
    for (size_t i = 0; i < e->argument_count; i++) device_free(e->arguments[i].tensor.data);
  }

  void *buffers[] = {desc.q.data, desc.k.data, desc.v.data, desc.out.data};
  for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) device_free(buffers[i]);
  mk_destroy(context);
  return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
