# For FetchContent and add_subdirectory: offers moonkiln_library(), which builds the bundle in generated/.
# The generator itself is built by build.ninja.
cmake_minimum_required(VERSION 3.18)
project(moonkiln LANGUAGES NONE)
include(generated/moonkiln.cmake)
