/* Validating, choosing and launching the glue's kernels. */
#include "launch.h"

typedef struct mki_gather_traits {
  mk_dtype dtype;
} mki_gather_traits;
typedef mki_gather_traits mki_add_and_norm_traits;
typedef mki_gather_traits mki_swiglu_traits;
typedef mki_gather_traits mki_argmax_traits;

static inline double glue_cost(const mki_row *row, const mk_device *device, const void *dtype) {
  (void)device;
  return ((const mki_gather_traits *)row->traits)->dtype == *(const mk_dtype *)dtype ? 1 : MKI_NO_FIT;
}

static inline void glue_describe(const void *dtype, char *text, size_t size) {
  (void)snprintf(text, size, "dtype = \"%s\"", mk_dtype_name(*(const mk_dtype *)dtype));
}

/* The tensor is a matrix of this dtype and shape. */
static inline mk_status glue_matrix(const char *name, mk_tensor t, mk_dtype dtype, int64_t rows, int64_t columns,
                                    mk_glue_matrix *matrix) {
  MKI_TRY(mki_check_tensor(name, &t, MKI_HALVES, 2, 2));
  const mk_tensor expected = mk_tensor2(NULL, dtype, rows, columns);
  MKI_TRY(mki_check_like(name, &t, &expected));
  MKI_TRY(mki_check_rows(name, &t));
  const mk_glue_matrix checked = {(char *)t.data, mki_stride(&t, 0), (int32_t)rows, (int32_t)columns};
  *matrix = checked;
  return mki_check_data(name, &t, MKI_DATA_ALIGNMENT);
}

static inline mk_status glue_indices(const char *name, mk_tensor t, int64_t count, mk_glue_params *p) {
  MKI_TRY(mki_check_tensor(name, &t, MKI_DTYPE(MK_I32), 1, 1));
  MKI_TRY(mki_check_size(name, &t, 0, count, "one for each row"));
  MKI_TRY(mki_check_unit_stride(name, &t));
  p->indices = (int32_t *)t.data;
  return mki_check_data(name, &t, 0);
}

static inline mk_status glue_launch(mk_context *context, const char *role, mk_dtype dtype, mk_glue_params *p,
                                    int64_t blocks, mk_stream stream) {
  const mki_request request = {"glue", role, MK_FAMILY_ANY, NULL, &dtype, glue_cost, glue_describe};
  const mki_row *row = NULL;
  mk_plan plan = mk_plan_init();
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_SUPPORT(p->out.columns % 8 == 0, "out has %d columns; it must have a multiple of 8", p->out.columns);
  MKI_TRY(mki_select(&context->device, &request, &plan, &row));
  if (blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, row, p, blocks, 1, stream));
}

MK_API mk_status mk_gather(mk_context *context, mk_tensor table, mk_tensor rows, mk_tensor out, mk_stream stream) {
  mk_glue_params p;
  memset(&p, 0, sizeof p);
  MKI_TRY(glue_matrix("table", table, table.dtype, table.shape[0], table.shape[1], &p.x));
  MKI_TRY(glue_matrix("out", out, table.dtype, out.shape[0], table.shape[1], &p.out));
  MKI_TRY(glue_indices("rows", rows, out.shape[0], &p));
  return glue_launch(context, "gather", table.dtype, &p, p.out.rows, stream);
}

MK_API mk_status mk_add_and_norm(mk_context *context, mk_tensor x, mk_tensor update, mk_tensor weight, float epsilon,
                                 mk_tensor out, mk_stream stream) {
  mk_glue_params p;
  memset(&p, 0, sizeof p);
  p.epsilon = epsilon;
  MKI_TRY(glue_matrix("x", x, x.dtype, x.shape[0], x.shape[1], &p.x));
  if (!mki_absent(&update)) MKI_TRY(glue_matrix("update", update, x.dtype, x.shape[0], x.shape[1], &p.update));
  MKI_TRY(mki_check_tensor("weight", &weight, MKI_HALVES, 1, 1));
  weight = mk_tensor2_strided(weight.data, weight.dtype, 1, weight.shape[0], 0, weight.stride[0]);
  MKI_TRY(glue_matrix("weight", weight, x.dtype, 1, x.shape[1], &p.weight));
  MKI_TRY(glue_matrix("out", out, x.dtype, x.shape[0], x.shape[1], &p.out));
  return glue_launch(context, "add_and_norm", x.dtype, &p, p.x.rows, stream);
}

MK_API mk_status mk_swiglu(mk_context *context, mk_tensor x, mk_tensor out, mk_stream stream) {
  mk_glue_params p;
  memset(&p, 0, sizeof p);
  MKI_TRY(glue_matrix("out", out, out.dtype, out.shape[0], out.shape[1], &p.out));
  MKI_TRY(glue_matrix("x", x, out.dtype, out.shape[0], 2 * out.shape[1], &p.x));
  const int64_t blocks = mki_ceil_div((int64_t)p.out.rows * p.out.columns, MK_SWIGLU_BLOCK);
  return glue_launch(context, "swiglu", x.dtype, &p, blocks, stream);
}

MK_API mk_status mk_argmax(mk_context *context, mk_tensor x, mk_tensor out, mk_stream stream) {
  mk_glue_params p;
  memset(&p, 0, sizeof p);
  MKI_TRY(glue_matrix("x", x, x.dtype, x.shape[0], x.shape[1], &p.x));
  MKI_TRY(glue_indices("out", out, x.shape[0], &p));
  return glue_launch(context, "argmax", x.dtype, &p, p.x.rows, stream);
}
