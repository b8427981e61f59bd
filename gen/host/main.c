/* Starts Lua with the packed scripts and hands it the command line. */
#include "host.h"

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

/* The module that returns the program: a function from arguments to an exit status. */
#ifndef HOST_ENTRY
#define HOST_ENTRY "gen.commands.cli"
#endif

enum { STATUS_REFUSED = 2, STATUS_INTERNAL_ERROR = 70 };

int luaopen_lfs(lua_State *lua);
int luaopen_lpeg(lua_State *lua);

static int open_assets(lua_State *lua) {
  lua_newtable(lua);
  for (const host_asset *asset = host_assets; asset->path; asset++) {
    lua_pushlstring(lua, asset->text, asset->size);
    lua_setfield(lua, -2, asset->path);
  }
  return 1;
}

static int search_assets(lua_State *lua) {
  const char *stem = luaL_gsub(lua, luaL_checkstring(lua, 1), ".", "/");
  const char *path = lua_pushfstring(lua, "%s.lua", stem);
  for (const host_asset *asset = host_assets; asset->path; asset++) {
    if (strcmp(asset->path, path) != 0) continue;
    const char *chunk_name = lua_pushfstring(lua, "@%s", path);
    if (luaL_loadbuffer(lua, asset->text, asset->size, chunk_name) != LUA_OK) return lua_error(lua);
    return 1;
  }
  lua_pushfstring(lua, "no packed file '%s'", path);
  return 1;
}

/* Modules come from the executable alone, whatever LUA_PATH or the current folder hold. */
static void install_searchers(lua_State *lua) {
  lua_getglobal(lua, "package");
  lua_newtable(lua);
  lua_pushcfunction(lua, search_assets);
  lua_rawseti(lua, -2, 1);
  lua_setfield(lua, -2, "searchers");
  lua_pop(lua, 1);
}

static int run(lua_State *lua) {
  char **arguments = lua_touserdata(lua, 1);
  luaL_openlibs(lua);
  install_searchers(lua);
  luaL_requiref(lua, "lfs", luaopen_lfs, 0);
  luaL_requiref(lua, "lpeg", luaopen_lpeg, 0);
  luaL_requiref(lua, "host.assets", open_assets, 0);
  luaL_requiref(lua, "host.files", host_open_files, 0);
  luaL_requiref(lua, "host.gpu", host_open_gpu, 0);
  luaL_requiref(lua, "host.process", host_open_process, 0);

  lua_getglobal(lua, "require");
  lua_pushliteral(lua, HOST_ENTRY);
  lua_call(lua, 1, 1);
  lua_newtable(lua);
  for (int index = 0; arguments[index]; index++) {
    lua_pushstring(lua, arguments[index]);
    lua_rawseti(lua, -2, index);
  }
  lua_call(lua, 1, 1);
  return 1;
}

static int add_traceback(lua_State *lua) {
  luaL_traceback(lua, lua, luaL_tolstring(lua, 1, NULL), 1);
  return 1;
}

/* Lua's own words for it may have gained a place or a traceback on their way here. */
static int report_failure(const char *message) {
  if (strstr(message, "not enough memory")) {
    (void)fputs("moonkiln: error: not enough memory\n", stderr);
    return STATUS_REFUSED;
  }
  (void)fprintf(stderr, "moonkiln: internal error: %s\n", message);
  return STATUS_INTERNAL_ERROR;
}

int main(int argc, char **argv) {
  (void)argc;
  /* Past a file size limit, a write should fail as on a full disk, so that it is cleaned up. */
  (void)signal(SIGXFSZ, SIG_IGN);
  lua_State *lua = luaL_newstate();
  if (!lua) return report_failure("not enough memory");
  lua_pushcfunction(lua, add_traceback);
  lua_pushcfunction(lua, run);
  lua_pushlightuserdata(lua, argv);
  const int outcome = lua_pcall(lua, 1, 1, 1);
  host_die_of_caught_signal();
  const int status = outcome == LUA_OK ? (int)lua_tointeger(lua, -1) : report_failure(lua_tostring(lua, -1));
  lua_close(lua);
  return status;
}
