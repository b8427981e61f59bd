// The driver's rules for tensor maps.
#include "../core/tensor_map.h"
#include "../core/device.h"
#include "driver.h"

#include <cstring>

using namespace emu;

#define REQUIRE(rule)                                                                                                  \
  if (!(rule)) return refuse(CUDA_ERROR_INVALID_VALUE, "cuTensorMapEncodeTiled requires %s", #rule)
#define EMULATED(rule)                                                                                                 \
  if (!(rule)) return refuse(CUDA_ERROR_NOT_SUPPORTED, "tensor maps are emulated only where %s", #rule)

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *base,
                                const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  static const uint32_t element_bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
  EMU_API(check_context());
  EMULATED(device.arch >= 90);
  EMULATED(type <= CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B);
  EMULATED(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  REQUIRE(map && reinterpret_cast<uintptr_t>(map) % 64 == 0);
  REQUIRE(base && reinterpret_cast<uintptr_t>(base) % 16 == 0);
  REQUIRE(rank >= 1 && rank <= 5);
  REQUIRE(promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B);

  TensorMap encoded{TensorMap::MAGIC, rank, element_bytes[type], 16u << swizzle, type, {}, uintptr_t(base), {}, {}};
  for (unsigned i = 0; i < rank; i++) {
    REQUIRE(sizes[i] >= 1 && sizes[i] <= 1ull << 32);
    REQUIRE(box[i] >= 1 && box[i] <= 256);
    REQUIRE(i == 0 || (strides[i - 1] % 16 == 0 && strides[i - 1] < 1ull << 40));
    EMULATED(steps[i] == 1);
    encoded.sizes[i] = sizes[i];
    encoded.box[i] = box[i];
    encoded.strides[i] = i ? strides[i - 1] : encoded.element_bytes;
  }
  const uint32_t box_row_bytes = box[0] * encoded.element_bytes;
  REQUIRE(box_row_bytes % 16 == 0);
  REQUIRE(swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || box_row_bytes <= encoded.swizzle_bytes);
  EMULATED(swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || box_row_bytes == encoded.swizzle_bytes);
  *map = {};
  memcpy(map, &encoded, sizeof encoded);
  return CUDA_SUCCESS;
}
