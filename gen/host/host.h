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

/* From now on, a signal that would end the program raises an error in Lua. */
void host_catch_stop_signals(struct lua_State *lua);
/* Returns only if none came. */
void host_die_of_caught_signal(void);

#endif
