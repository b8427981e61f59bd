/* What the parts of the generator's C host share. */
#ifndef MOONKILN_HOST_H
#define MOONKILN_HOST_H

#include <stddef.h>

struct lua_State;

/* A file packed into the executable. */
typedef struct {
  const char *path;
  size_t size;
  const char *text;
} host_asset;

/* Written by gen/host/pack.lua; ends with a null path. */
extern const host_asset host_assets[];

/* The Lua modules "host.files", "host.gpu" and "host.process". */
int host_open_files(struct lua_State *lua);
int host_open_gpu(struct lua_State *lua);
int host_open_process(struct lua_State *lua);

#endif
