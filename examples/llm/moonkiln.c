/* The bundle: its host code, and its kernels as embedded machine code. */
#define MOONKILN_IMPLEMENTATION
#include "moonkiln.h"
