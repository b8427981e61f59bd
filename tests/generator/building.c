/* Building the generator, and its tools, on machines unlike this one. */
#include "workspace.h"

WORKSPACE_SUITE(building);

Test(building, finds_libraries_under_the_names_of_other_distributions) {
  run(0, "for pair in 'lua 5.4.6 other-lua' 'libmd 1.0 other-md'; do set -- $pair;"
         "printf 'Name: x\\nDescription: x\\nVersion: %s\\nLibs: -l%s\\n' $2 $3 >$1.pc; done");
  run(0, "PKG_CONFIG_LIBDIR=. \"$ROOT/tools/build/libraries\" --libs | xargs |"
         "grep -x '/.*/lfs.so /.*/lpeg.so -lother-lua -lother-md -lm -ldl'");
  run_and_find(1, "sed -i s/5.4.6/5.3.6/ lua.pc && PKG_CONFIG_LIBDIR=. \"$ROOT/tools/build/libraries\" --libs",
               "needs the headers of Lua 5.4");
}

Test(building, gives_a_generator_that_needs_no_lua_installed) {
  run(1, "ldd \"$ROOT/build/moonkiln\" | grep -E 'liblua|libmd'");
}

Test(building, skips_what_needs_conda_where_there_is_none) {
  run(0, "mkdir bin && ln -s $(which cksum cut) bin");
  run_and_find(77, ". \"$ROOT/tools/setup.sh\"; PATH=bin XDG_CACHE_HOME=.; need_conda some package",
               "needs micromamba");
}
