/* With all of include/ before it, this is a bundle of no kernels. It validates any call, and names the manifest
 * entry that would serve it. */
#include "../include/core/dispatch.h"

static const mki_row *mki_rows(void) { return NULL; }

MK_API int32_t mk_kernel_count(void) { return 0; }
