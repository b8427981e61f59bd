// Checking how a call is refused.
#pragma once

#include <string.h>

#include "support/kernels.h"

// The call gives this status, and mk_last_error() contains `text`.
#define EXPECT_REFUSAL(call, status, text)                                                                             \
  do {                                                                                                                 \
    mk_status got = (call);                                                                                            \
    cr_expect(got == (status) && strstr(mk_last_error(), text), "expected %s with \"%s\", but got %s: %s",             \
              mk_status_name(status), text, mk_status_name(got), got == MK_OK ? "" : mk_last_error());                 \
  } while (0)
