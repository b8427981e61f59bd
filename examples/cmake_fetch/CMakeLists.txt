# The default bundle, fetched with git and pruned to what one program needs. It needs nvcc, but not the generator.
#   cmake -B build -DMOONKILN_URL=<the repository's URL> && cmake --build build -j
cmake_minimum_required(VERSION 3.18)
project(attention LANGUAGES C CUDA)

set(MOONKILN_URL "" CACHE STRING "Where git finds Moonkiln")
set(MOONKILN_TAG main CACHE STRING "The commit to use")
include(FetchContent)
FetchContent_Declare(moonkiln GIT_REPOSITORY "${MOONKILN_URL}" GIT_TAG "${MOONKILN_TAG}")
FetchContent_MakeAvailable(moonkiln)

moonkiln_library(kernels WITHOUT ATTENTION_BACKWARD ATTENTION_DECODE GATED_DELTA THD
                                 GROUPED_GEMM MOE MOE_BACKWARD ROUTER F16 E4M3 PORTABLE
                                 HEAD_DIM_64 HEAD_DIM_80 HEAD_DIM_192 HEAD_DIM_256 HEAD_DIM_576)

add_executable(attention ../attention.c)
target_compile_definitions(attention PRIVATE IMPLEMENTED_ELSEWHERE)
target_link_libraries(attention PRIVATE kernels m)
