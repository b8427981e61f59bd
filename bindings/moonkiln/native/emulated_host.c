/* A bundle's host code, bound to the emulator under a name of its own so that a real driver can share the process. */
#include <dlfcn.h>

#define dlopen(name, flags) dlopen("libmoonkiln_emulator.so", flags)
#define MOONKILN_IMPLEMENTATION
#include "moonkiln.h"
