/* "host.process": child processes, without a shell.
   On failure each function returns nil, a message and errno, as io does. */
#include "host.h"

#include <errno.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <lua.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STATUS_SIGNALLED = 128 };

static int exit_status(int wait_status) {
  return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : STATUS_SIGNALLED + WTERMSIG(wait_status);
}

/* spawn(arguments, log_path, folder): starts a program there with its output in a file; returns its id.
   It leads a process group, so that stop() reaches its children too. A terminal then signals only us. */
static int process_spawn(lua_State *lua) {
  const char *log_path = luaL_checkstring(lua, 2);
  const char *folder = luaL_optstring(lua, 3, ".");
  int count = (int)luaL_len(lua, 1);
  luaL_argcheck(lua, count > 0, 1, "names no program");
  luaL_checkstack(lua, count + LUA_MINSTACK, "too many arguments");
  const char **arguments = lua_newuserdata(lua, (size_t)(count + 1) * sizeof(char *));
  for (int index = 0; index < count; index++) {
    lua_geti(lua, 1, index + 1);
    arguments[index] = luaL_checkstring(lua, -1);
  }
  arguments[count] = NULL;

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log_path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addchdir_np(&actions, folder);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  host_catch_stop_signals(lua);
  pid_t child = 0;
  int failure = posix_spawnp(&child, arguments[0], &actions, &attributes, (char *const *)arguments, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (failure) {
    errno = failure;
    return luaL_fileresult(lua, 0, arguments[0]);
  }
  lua_pushinteger(lua, child);
  return 1;
}

/* wait(): the id and status of the next child to end; a signal gives 128 plus its number. */
static int process_wait(lua_State *lua) {
  int status = 0;
  pid_t child = wait(&status);
  if (child < 0) return luaL_fileresult(lua, 0, NULL);
  lua_pushinteger(lua, child);
  lua_pushinteger(lua, exit_status(status));
  return 2;
}

/* stop(id): ends a child and all that it started. It gets a second to remove its temporary files. */
static int process_stop(lua_State *lua) {
  enum { POLLS = 100, POLL_MICROSECONDS = 10000 };
  const pid_t child = (pid_t)luaL_checkinteger(lua, 1);
  kill(-child, SIGTERM);
  for (int poll = 0; poll < POLLS && waitpid(child, NULL, WNOHANG) == 0; poll++) usleep(POLL_MICROSECONDS);
  kill(-child, SIGKILL);
  return 0;
}

/* cores(): how many processors this process may use. */
static int process_cores(lua_State *lua) {
  cpu_set_t usable;
  lua_pushinteger(lua, sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable) : 1);
  return 1;
}

/* The child's side of isolate(). The timer's signal ends it wherever it is stuck. It counts processor time, so
   that a busy machine changes nothing. */
static void run_isolated(lua_State *lua, unsigned seconds, rlim_t bytes, int reply) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  (void)signal(SIGPROF, SIG_DFL);
  const struct itimerval timer = {.it_value = {.tv_sec = seconds}};
  (void)setitimer(ITIMER_PROF, &timer, NULL);
  struct rlimit memory = {bytes, bytes};
  (void)setrlimit(RLIMIT_AS, &memory); /* fails only where the limit is lower already */

  lua_pushvalue(lua, 1);
  if (lua_pcall(lua, 0, 1, 0) != LUA_OK) _exit(1);
  size_t size = 0;
  const char *text = lua_tolstring(lua, -1, &size);
  FILE *stream = fdopen(reply, "w");
  _exit(stream && fwrite(text, 1, size, stream) == size && fflush(stream) == 0 ? 0 : 1);
}

static void push_until_end(lua_State *lua, int source) {
  luaL_Buffer buffer;
  luaL_buffinit(lua, &buffer);
  ssize_t count = 0;
  while ((count = read(source, luaL_prepbuffsize(&buffer, BUFSIZ), BUFSIZ)) > 0) {
    luaL_addsize(&buffer, (size_t)count);
  }
  luaL_pushresult(&buffer);
}

/* isolate(work, seconds, bytes): calls work() in a child under those limits.
   Returns the string that it returned, or nil and "time" or "failed". */
static int process_isolate(lua_State *lua) {
  luaL_checktype(lua, 1, LUA_TFUNCTION);
  unsigned seconds = (unsigned)luaL_checkinteger(lua, 2);
  rlim_t bytes = (rlim_t)luaL_checkinteger(lua, 3);
  int ends[2];
  if (pipe(ends) != 0) return luaL_fileresult(lua, 0, NULL);
  pid_t child = fork();
  if (child == 0) {
    close(ends[0]);
    run_isolated(lua, seconds, bytes, ends[1]);
  }
  close(ends[1]);
  if (child > 0) push_until_end(lua, ends[0]);
  close(ends[0]);
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0) return luaL_fileresult(lua, 0, NULL);
  if (exit_status(status) == 0) return 1;
  lua_pushnil(lua);
  lua_pushstring(lua, exit_status(status) == STATUS_SIGNALLED + SIGPROF ? "time" : "failed");
  return 2;
}

int host_open_process(lua_State *lua) {
  static const luaL_Reg functions[] = {
      {"spawn", process_spawn}, {"wait", process_wait},       {"stop", process_stop},
      {"cores", process_cores}, {"isolate", process_isolate}, {NULL, NULL},
  };
  /* If the parent ignored this signal, children could not be waited for. */
  (void)signal(SIGCHLD, SIG_DFL);
  luaL_newlib(lua, functions);
  return 1;
}
