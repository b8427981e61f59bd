/* Turns Ctrl-C and its kin into a Lua error, so that children end and temporary folders go before the program does. */
#include "host.h"

#include <lua.h>
#include <signal.h>
#include <stddef.h>

static const int STOP_SIGNALS[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

static lua_State *interpreter;
static volatile sig_atomic_t caught;

static void unwind(lua_State *lua, lua_Debug *event) {
  (void)event;
  lua_sethook(lua, NULL, 0, 0);
  lua_pushliteral(lua, "stopped by a signal");
  lua_error(lua);
}

/* Setting a hook is all that Lua allows in a handler. */
static void note_signal(int number) {
  if (caught) return; /* timeout and the like send two, and the second must not cut the cleaning short */
  caught = number;
  lua_sethook(interpreter, unwind, LUA_MASKRET | LUA_MASKCOUNT, 1);
}

void host_catch_stop_signals(lua_State *lua) {
  interpreter = lua;
  const struct sigaction catching = {.sa_handler = note_signal};
  for (size_t index = 0; index < sizeof STOP_SIGNALS / sizeof *STOP_SIGNALS; index++) {
    struct sigaction earlier;
    sigaction(STOP_SIGNALS[index], NULL, &earlier);
    if (earlier.sa_handler == SIG_DFL) sigaction(STOP_SIGNALS[index], &catching, NULL);
  }
}

void host_die_of_caught_signal(void) {
  if (!caught) return;
  (void)signal(caught, SIG_DFL);
  (void)raise(caught);
}
