/* Validating a checkpoint's tensors, and launching the kernel that packs them. */
#pragma once

#include "../core/launch.h"
#include "../formats/facts.h"

typedef struct mki_pack_weights_traits {
  mk_format format;
} mki_pack_weights_traits;

typedef struct mki_packing {
  mk_pack_weights_desc desc;
  const mki_format *format;
  const mki_row *row;
  mk_pack_weights_params params;
  int64_t blocks;
  mk_plan plan;
} mki_packing;

MK_API mk_pack_weights_desc mk_pack_weights_desc_init(void) {
  mk_pack_weights_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline bool mki_is_int4(mk_format format) { return format == MK_FORMAT_INT4 || format == MK_FORMAT_INT4_G32; }

/* GPTQ and AWQ keep N as the last axis. */
static inline bool mki_is_by_depth(mk_layout layout) { return layout >= MK_LAYOUT_GPTQ; }

static inline mk_status mki_pack_check_choices(mki_packing *k) {
  static const char *const layouts[] = {"rows", "ggml", "gptq", "gptq_v2", "awq"};
  const mk_pack_weights_desc *d = &k->desc;
  MKI_TRY(mki_find_format(d->format, &k->format));
  const char *name = k->format->name;
  MKI_REQUIRE(k->format->column_bytes, "format is %s, which products take as it is stored", name);
  MKI_REQUIRE((size_t)d->layout <= MK_LAYOUT_AWQ, "layout is %d, which is no mk_layout", (int)d->layout);
  MKI_REQUIRE(d->layout == MK_LAYOUT_ROWS ||
                  (d->layout == MK_LAYOUT_GGML ? d->format == MK_FORMAT_MXFP4 : mki_is_int4(d->format)),
              "layout is %s, which does not hold %s", layouts[d->layout], name);
  MKI_REQUIRE(mki_is_int4(d->format) || d->group_size == 0, "group_size goes with int4, not %s", name);
  MKI_REQUIRE(mki_is_int4(d->format) || mki_absent(&d->zeros), "zeros go with int4, not %s", name);
  MKI_REQUIRE(!mki_is_int4(d->format) || d->group_size > 0, "group_size is %d; int4 needs a positive one",
              d->group_size);
  return MK_OK;
}

/* Finds G, N and K. */
static inline mk_status mki_pack_check_codes(const mk_pack_weights_desc *d, mk_pack_weights_params *p) {
  const mk_tensor *codes = &d->codes;
  const uint32_t words = MKI_DTYPE(MK_I32), bytes = MKI_DTYPE(MK_U8);
  const uint32_t nibbles = d->layout == MK_LAYOUT_ROWS ? words | bytes : d->layout == MK_LAYOUT_GGML ? bytes : words;
  MKI_TRY(mki_check_tensor("codes", codes, d->format == MK_FORMAT_FP8 ? MKI_DTYPE(MK_E4M3) : nibbles, 3, 3));
  MKI_TRY(mki_check_unit_stride("codes", codes));
  const long long rows = codes->shape[1], last = codes->shape[2];
  long long n = rows, k = d->format == MK_FORMAT_FP8 ? last : 2 * last * (long long)mk_dtype_bytes(codes->dtype);
  p->order = MK_CODES_ROWS;
  if (d->layout == MK_LAYOUT_GGML) {
    MKI_REQUIRE(last % MK_GGML_BYTES == 0, "codes.shape[2] is %lld; ggml's blocks have 17 bytes", last);
    p->order = MK_CODES_GGML, k = last / MK_GGML_BYTES * 32;
  } else if (d->layout == MK_LAYOUT_AWQ) {
    p->order = MK_CODES_AWQ, n = 8 * last, k = rows;
  } else if (mki_is_by_depth(d->layout)) {
    p->order = MK_CODES_GPTQ, n = last, k = 8 * rows;
  }
  MKI_SUPPORT(n > 0 && n % 16 == 0 && k > 0 && k % 8 == 0 && mki_max(n, k) <= 1 << 30,
              "codes holds N = %lld and K = %lld; they must be positive multiples of 16 and of 8, up to 2^30", n, k);
  p->groups = (int32_t)codes->shape[0];
  p->columns = (int32_t)n;
  p->depth = (int32_t)k;
  p->steps = (int32_t)mki_ceil_div(k, MK_PACKED_DEPTH);
  return MK_OK;
}

/* Finds how many weights share a scale. For fp8 the shape of the scales says. */
static inline mk_status mki_pack_find_blocks(mki_packing *k) {
  const mk_pack_weights_desc *d = &k->desc;
  mk_pack_weights_params *p = &k->params;
  p->scale_columns = 1;
  p->scale_depth = mki_is_int4(d->format) ? d->group_size : k->format->group;
  if (d->format == MK_FORMAT_FP8) {
    const int64_t rows = d->scales.shape[1];
    p->scale_columns = rows == p->columns ? 1 : rows == 1 ? p->columns : MK_SCALE_BLOCK;
    p->scale_depth = d->scales.shape[2] == 1 ? p->depth : MK_SCALE_BLOCK;
  }
  MKI_SUPPORT(p->scale_depth >= p->depth || p->scale_depth % k->format->group == 0,
              "group_size is %d; format %s takes multiples of %d, and int4_g32 those of 32", p->scale_depth,
              k->format->name, k->format->group);
  return MK_OK;
}

/* [G, rows, blocks], or by depth [G, blocks, rows]. */
static inline mk_status mki_pack_check_blocks(const char *name, const mk_tensor *tensor, const mki_packing *k,
                                              int64_t rows, const char *meaning) {
  const mk_pack_weights_params *p = &k->params;
  const int32_t row_axis = mki_is_by_depth(k->desc.layout) ? 2 : 1;
  MKI_TRY(mki_check_size(name, tensor, 0, p->groups, "the first size of codes"));
  MKI_TRY(mki_check_size(name, tensor, row_axis, rows, meaning));
  return mki_check_size(name, tensor, 3 - row_axis, mki_ceil_div(p->depth, p->scale_depth), "the blocks along K");
}

static inline mk_status mki_pack_check_scales(mki_packing *k) {
  const mk_pack_weights_desc *d = &k->desc;
  mk_pack_weights_params *p = &k->params;
  const uint32_t dtypes = d->format == MK_FORMAT_FP8     ? MKI_FLOATS | MKI_DTYPE(MK_U8)
                          : d->format == MK_FORMAT_MXFP4 ? MKI_DTYPE(MK_U8)
                          : d->format == MK_FORMAT_NVFP4 ? MKI_DTYPE(MK_E4M3)
                                                         : MKI_HALVES;
  MKI_TRY(mki_pack_find_blocks(k));
  if (d->layout == MK_LAYOUT_GGML) {
    MKI_REQUIRE(mki_absent(&d->scales), "scales is given, but ggml's codes hold their own");
    p->scales = mki_scales_of(&d->codes);
    p->scales.block_stride = MK_GGML_BYTES;
    return MK_OK;
  }
  MKI_TRY(mki_check_tensor("scales", &d->scales, dtypes, 3, 3));
  MKI_TRY(mki_pack_check_blocks("scales", &d->scales, k, mki_ceil_div(p->columns, p->scale_columns),
                                d->format == MK_FORMAT_FP8 ? "ceil(N / 128), or else N or 1" : "N"));
  p->scales = mki_scales_of(&d->scales);
  if (mki_is_by_depth(d->layout)) {
    p->scales.row_stride = mki_stride(&d->scales, 2);
    p->scales.block_stride = mki_stride(&d->scales, 1);
  }
  return MK_OK;
}

static inline mk_status mki_pack_check_zeros(mki_packing *k) {
  const mk_tensor *zeros = &k->desc.zeros;
  if (mki_absent(zeros)) return MK_OK;
  MKI_TRY(mki_check_tensor("zeros", zeros, MKI_DTYPE(MK_I32), 3, 3));
  MKI_TRY(mki_pack_check_blocks("zeros", zeros, k, k->params.columns / 8, "N / 8"));
  k->params.zeros = mki_matrices_of(zeros);
  k->params.zero_offset = k->desc.layout == MK_LAYOUT_GPTQ;
  return mki_check_unit_stride("zeros", zeros);
}

static inline mk_status mki_pack_check_global(const mk_pack_weights_desc *d, mk_pack_weights_params *p) {
  p->global_divides = !mki_absent(&d->global_divisor);
  const mk_tensor *global = p->global_divides ? &d->global_divisor : &d->global_scale;
  const char *name = p->global_divides ? "global_divisor" : "global_scale";
  MKI_REQUIRE(!p->global_divides || mki_absent(&d->global_scale),
              "global_scale and global_divisor are both given; give one");
  if (mki_absent(global)) return MK_OK;
  MKI_TRY(mki_check_tensor(name, global, MKI_DTYPE(MK_F32), 2, 2));
  MKI_TRY(mki_check_size(name, global, 0, p->groups, "the first size of codes"));
  MKI_REQUIRE(global->shape[1] > 0 && p->columns % global->shape[1] == 0,
              "%s.shape[1] is %lld; it must divide N, which is %d", name, (long long)global->shape[1], p->columns);
  p->global = mki_scales_of(global);
  p->global_columns = (int32_t)(p->columns / global->shape[1]);
  return MK_OK;
}

static inline mk_status mki_pack_check_result(mki_packing *k) {
  const mk_tensor *packed = &k->desc.packed;
  mk_pack_weights_params *p = &k->params;
  k->plan.outputs[k->plan.output_count++] =
      mk_tensor3(NULL, MK_U8, p->groups, p->columns, mki_packed_row_bytes(k->format, p->depth));
  if (mki_absent(packed)) return MK_OK;
  MKI_TRY(mki_check_like("packed", packed, &k->plan.outputs[0]));
  MKI_TRY(mki_check_packed("packed", packed, k->format, p->depth));
  p->packed = mki_matrices_of(packed);
  return mki_check_writable("packed", packed);
}

static inline double mki_pack_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)device;
  return ((const mki_pack_weights_traits *)row->traits)->format == ((const mki_format *)call)->id ? 1 : MKI_NO_FIT;
}

/* A format's products bring its packing kernel along. */
static inline void mki_pack_describe(const void *call, char *text, size_t size) {
  (void)snprintf(text, size, "dtype = \"bf16\", form = \"forward\", format = \"%s\"", ((const mki_format *)call)->name);
}

static inline mk_status mki_pack_prepare(const mk_device *their_device, const mk_pack_weights_desc *desc,
                                         mki_packing *k) {
  mk_pack_weights_params *p = &k->params;
  mk_device device;
  memset(k, 0, sizeof *k);
  k->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_import("desc", desc, &k->desc, sizeof k->desc));
  MKI_CLEAR_ABSENT(mk_pack_weights_desc, &k->desc, codes, packed);
  MKI_TRY(mki_pack_check_choices(k));
  MKI_TRY(mki_pack_check_codes(&k->desc, p));
  MKI_TRY(mki_pack_check_scales(k));
  MKI_TRY(mki_pack_check_zeros(k));
  MKI_TRY(mki_pack_check_global(&k->desc, p));
  MKI_SUPPORT((double)p->groups * p->columns * p->steps < 0x1p37, "codes holds 2^43 weights or more");
  MKI_TRY(mki_pack_check_result(k));
  p->codes = mki_matrices_of(&k->desc.codes);
  const mki_request request = {"grouped_gemm", "pack_weights", MK_FAMILY_ANY,    NULL,
                               k->format,      mki_pack_cost,  mki_pack_describe};
  MKI_TRY(mki_select(&device, &request, &k->plan, &k->row));
  k->blocks = mki_ceil_div((int64_t)p->groups * (p->columns / 16) * p->steps, k->row->info.threads / 32);
  return MK_OK;
}

MK_API mk_status mk_pack_weights_plan(const mk_device *device, const mk_pack_weights_desc *desc, mk_plan *plan) {
  mki_packing packing;
  return mki_export_plan(mki_pack_prepare(device, desc, &packing), &packing.plan, plan);
}

MK_API mk_status mk_pack_weights(mk_context *context, const mk_pack_weights_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream) {
  mki_packing k;
  const mk_pack_weights_desc *d = &k.desc;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_pack_prepare(&context->device, desc, &k));
  MKI_REQUIRE(mki_present(&d->packed), "packed is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("codes", &d->codes, 0));
  MKI_TRY(mki_check_data("scales", &d->scales, 0));
  MKI_TRY(mki_check_data("zeros", &d->zeros, 0));
  MKI_TRY(mki_check_data("global_scale", &d->global_scale, 0));
  MKI_TRY(mki_check_data("global_divisor", &d->global_divisor, 0));
  MKI_TRY(mki_check_data("packed", &d->packed, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_workspace(&k.plan, workspace, workspace_bytes));
  if (k.blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, k.row, &k.params, k.blocks, 1, stream));
}
