// The activations of a layer of experts, in fp64.
#pragma once

#include "support/kernels.h"

typedef struct {
  char name[32];
  bool is_gated;
  float limit; // 0 unless it clamps
} activation;

activation activation_of(const mk_kernel_info *info);

// Of the gate and the up projection; without a gate, of `u` alone.
double activate(const activation *f, double a, double u);
