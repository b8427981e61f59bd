#include "calls.h"

mk_attention_desc dense_call(int head_dim) {
  mk_attention_desc d = mk_attention_desc_init();
  d.q = d.out = mk_tensor4(NULL, MK_BF16, 2, 1000, 8, head_dim);
  d.k = d.v = mk_tensor4(NULL, MK_BF16, 2, 3000, 2, head_dim);
  return d;
}

mk_attention_desc packed_call(int head_dim) {
  mk_attention_desc d = mk_attention_desc_init();
  d.q = d.out = mk_tensor3(NULL, MK_BF16, 500, 8, head_dim);
  d.k = d.v = mk_tensor3(NULL, MK_BF16, 700, 2, head_dim);
  d.cu_seqlens_q = d.cu_seqlens_k = mk_tensor1(NULL, MK_I32, 4);
  return d;
}

mk_status plan_on(int compute_capability, const mk_attention_desc *desc, mk_plan *plan) {
  mk_device device = mk_device_init(compute_capability);
  mk_plan unused = mk_plan_init();
  return mk_attention_forward_plan(&device, desc, plan ? plan : &unused);
}

const mk_kernel_info *chosen_on(mk_device device, const mk_attention_desc *desc) {
  mk_plan plan = mk_plan_init();
  case_assert(mk_attention_forward_plan(&device, desc, &plan) == MK_OK, "%s", mk_last_error());
  int index = 0;
  while (strcmp(mk_kernel_at(index)->name, plan.kernel) != 0) index++;
  return mk_kernel_at(index);
}
