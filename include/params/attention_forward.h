#pragma once

#include "attention.h"
#include "schedule.h"

typedef struct mk_attention_forward_params {
  mk_tensor_map q_map, k_map, v_map, out_map; /* for the kernels that use TMA */
  mk_attention_problem problem;
  mk_schedule schedule;
} mk_attention_forward_params;
