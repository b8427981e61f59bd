/* "host.files": what durable output needs beyond Lua's io and LuaFileSystem.
   On failure each function returns nil, a message and errno, as io does. */
#include "host.h"

#include <errno.h>
#include <lauxlib.h>
#include <lua.h>
#include <sha2.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* sha256(text): the digest in hexadecimal. */
static int files_sha256(lua_State *lua) {
  size_t size = 0;
  const char *text = luaL_checklstring(lua, 1, &size);
  char digest[SHA256_DIGEST_STRING_LENGTH];
  lua_pushstring(lua, SHA256Data((const uint8_t *)text, size, digest));
  return 1;
}

/* sync(file): forces an open file's data to the disk. */
static int files_sync(lua_State *lua) {
  luaL_Stream *stream = luaL_checkudata(lua, 1, LUA_FILEHANDLE);
  int synced = fflush(stream->f) == 0 && (fsync(fileno(stream->f)) == 0 || errno == EINVAL);
  return luaL_fileresult(lua, synced, NULL);
}

/* lock(file): waits for sole use of an open file or folder, until it is closed. */
static int files_lock(lua_State *lua) {
  luaL_Stream *stream = luaL_checkudata(lua, 1, LUA_FILEHANDLE);
  return luaL_fileresult(lua, flock(fileno(stream->f), LOCK_EX) == 0, NULL);
}

/* make_unique_folder(stem): creates a private folder and returns its path. */
static int files_make_unique_folder(lua_State *lua) {
  const char *stem = luaL_checkstring(lua, 1);
  size_t size = strlen(stem) + sizeof "XXXXXX";
  char *path = lua_newuserdata(lua, size);
  (void)snprintf(path, size, "%sXXXXXX", stem);
  if (!mkdtemp(path)) return luaL_fileresult(lua, 0, stem);
  lua_pushstring(lua, path);
  return 1;
}

/* is_writable(path) */
static int files_is_writable(lua_State *lua) {
  lua_pushboolean(lua, access(luaL_checkstring(lua, 1), W_OK) == 0);
  return 1;
}

static int restore_signals(lua_State *lua) {
  sigprocmask(SIG_SETMASK, lua_touserdata(lua, 1), NULL);
  return 0;
}

/* defer_signals(): holds back Ctrl-C and its kin until the returned value is closed. */
static int files_defer_signals(lua_State *lua) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, lua_newuserdata(lua, sizeof all));
  lua_newtable(lua);
  lua_pushcfunction(lua, restore_signals);
  lua_setfield(lua, -2, "__close");
  lua_setmetatable(lua, -2);
  return 1;
}

int host_open_files(lua_State *lua) {
  static const luaL_Reg functions[] = {
      {"sha256", files_sha256},
      {"sync", files_sync},
      {"lock", files_lock},
      {"make_unique_folder", files_make_unique_folder},
      {"is_writable", files_is_writable},
      {"defer_signals", files_defer_signals},
      {NULL, NULL},
  };
  luaL_newlib(lua, functions);
  return 1;
}
