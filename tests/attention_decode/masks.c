// Tiles that a mask hides are skipped, and those that it leaves alone do not read it.
#include <math.h>

#include "decode.h"

typedef enum { ONE_RUN, ALL_HIDDEN, LONE_VALUES, SHAPE_COUNT } mask_shape;

static bool hides_tile(mask_shape shape, int tile) {
  return shape == ALL_HIDDEN || (shape == ONE_RUN && (tile < 5 || tile >= 8));
}

// With lone values, each tile differs from being hidden, or from being left alone, in one value of one row.
static double mask_value(mask_shape shape, int tile, int key, int query, int head) {
  if (shape != LONE_VALUES) return hides_tile(shape, tile) ? -INFINITY : 0;
  const bool is_lone = key == tile * 7 % 16 && query == tile % 3 && head == tile % 4;
  return tile % 2 ? (is_lone ? 3 : 0) : (is_lone ? 0 : -INFINITY);
}

// What lies in a hidden tile is NaN here, which would show if the tile were multiplied.
static void poison_hidden_tiles(forward *f, mask_shape shape) {
  array cache = tensor_download("v", &f->buffers.v);
  for (int64_t i = 0; i < array_count(&cache); i++)
    if (hides_tile(shape, (int)(i / cache.shape[3] % cache.shape[1]) / tile_n(f->kernel))) cache.values[i] = NAN;
  tensor_upload(&f->buffers.v, &cache);
  array_free(&cache);
}

static void check_shape(const test_kernel *kernel, mask_shape shape, attention_case c) {
  const int n = tile_n(kernel);
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  const int64_t *size = f.problem.mask.shape;
  for (int64_t i = 0; i < array_count(&f.problem.mask); i++) {
    const int key = (int)(i % size[3]), row = (int)(i / size[3]);
    f.problem.mask.values[i] = mask_value(shape, key / n, key % n, (int)(row % size[2]), (int)(row / size[2]));
  }
  forward_upload(&f);
  poison_hidden_tiles(&f, shape);
  if (EXPECT_OK(forward_launch(&f, kernel->context, NULL))) forward_verify(&f);
  forward_end(&f);
}

DECODE_TEST(hidden_tiles) {
  static const char *const names[] = {"one run", "all hidden", "lone values"};
  static const mk_dtype dtypes[] = {MK_F16, MK_F32, MK_BF16};
  const int head_dim = kernel_trait(kernel->info, "head_dim", 0);
  if (kernel->info->family != MK_FAMILY_MMA || is_mla(kernel)) return;
  if (kernel->emulated && (head_dim != 64 || kernel_dtype(kernel->info, "dtype", MK_NONE) != MK_BF16)) return;
  for (int i = 0; i < 4 * SHAPE_COUNT; i++) {
    const mask_shape shape = (mask_shape)(i / 4);
    // An odd length leaves the mask's rows unaligned.
    attention_case c = decode_case(kernel, names[shape], 3, 13 * tile_n(kernel) + (i % 2 ? 9 : 16));
    c.mask_dtype = dtypes[i % 3];
    c.mask_axes = MASK_QUERIES | MASK_KEYS | (i % 4 >= 2 ? MASK_HEADS : 0);
    c.split_size = i % 4 == 3 ? 2 * tile_n(kernel) : 0;
    c.count_keys = i % 4 == 0; // a tile that is dealt twice, or not at all, shows
    check_shape(kernel, shape, c);
  }
}
