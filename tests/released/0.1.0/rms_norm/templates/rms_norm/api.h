/* RMSNorm: out = x * weight / sqrt(mean(x^2) + epsilon), for each row. */
#include "core.h"

typedef struct mk_rms_norm_desc {
  uint32_t size;
  float epsilon;
  const char *kernel; /* use only the kernel of this name */
  mk_tensor x;        /* bf16 [rows, width] */
  mk_tensor weight;   /* bf16 [width] */
  mk_tensor out;      /* like x */
} mk_rms_norm_desc;

MK_API mk_status mk_rms_norm_plan(const mk_device *device, const mk_rms_norm_desc *desc, mk_plan *plan);
MK_API mk_status mk_rms_norm(mk_context *context, const mk_rms_norm_desc *desc, void *workspace, size_t workspace_bytes,
                             mk_stream stream);
