# A bundle that follows moonkiln.lua: edit that, and the next build regenerates it. It needs an installed Moonkiln.
#   cmake -B build -DCMAKE_PREFIX_PATH=<the prefix> && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(attention LANGUAGES C)

find_package(moonkiln 0.1 REQUIRED)
moonkiln_generate(kernels moonkiln.lua EMBED)

add_executable(attention ../attention.c)
target_compile_definitions(attention PRIVATE IMPLEMENTED_ELSEWHERE)
target_link_libraries(attention PRIVATE kernels m)
