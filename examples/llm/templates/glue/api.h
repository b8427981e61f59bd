/* The short kernels between a transformer's products. Matrices are bf16 or f16, with rows of whole 16 bytes. */
#include "core.h"

/* out[i] = table[rows[i]], as for an embedding. A row that the table lacks gives zeros. */
MK_API mk_status mk_gather(mk_context *context, mk_tensor table, mk_tensor rows, mk_tensor out, mk_stream stream);

/* x += update, unless that is absent; then out = weight * x / sqrt(mean(x^2) + epsilon), for each row. */
MK_API mk_status mk_add_and_norm(mk_context *context, mk_tensor x, mk_tensor update, mk_tensor weight, float epsilon,
                                 mk_tensor out, mk_stream stream);

/* out = silu(gate) * up, where each row of x is its gate and then its up. */
MK_API mk_status mk_swiglu(mk_context *context, mk_tensor x, mk_tensor out, mk_stream stream);

/* out[i], an i32, is the first column at which row i of x is largest. A row may end at any column. */
MK_API mk_status mk_argmax(mk_context *context, mk_tensor x, mk_tensor out, mk_stream stream);
