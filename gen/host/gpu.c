/* "host.gpu": asks the CUDA driver about this machine. */
#include "host.h"

#include <dlfcn.h>
#include <lauxlib.h>
#include <lua.h>

enum { ATTRIBUTE_MAJOR = 75, ATTRIBUTE_MINOR = 76 };

static int fail(lua_State *lua, const char *reason) {
  lua_pushnil(lua);
  lua_pushstring(lua, reason);
  return 2;
}

/* capability(): that of the first visible GPU, such as 90; or nil and the reason. */
static int gpu_capability(lua_State *lua) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!driver) return fail(lua, dlerror());
  int (*init)(unsigned) = (int (*)(unsigned))dlsym(driver, "cuInit");
  int (*get)(int *, int) = (int (*)(int *, int))dlsym(driver, "cuDeviceGet");
  int (*attribute)(int *, int, int) = (int (*)(int *, int, int))dlsym(driver, "cuDeviceGetAttribute");
  int device = 0, major = 0, minor = 0;
  if (!init || !get || !attribute || init(0) || get(&device, 0) || attribute(&major, ATTRIBUTE_MAJOR, device) ||
      attribute(&minor, ATTRIBUTE_MINOR, device))
    return fail(lua, "the driver finds no GPU");
  lua_pushinteger(lua, major * 10 + minor);
  return 1;
}

int host_open_gpu(lua_State *lua) {
  static const luaL_Reg functions[] = {{"capability", gpu_capability}, {NULL, NULL}};
  luaL_newlib(lua, functions);
  return 1;
}
