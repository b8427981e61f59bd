/* Naming the manifest entry that would serve a call, in the message and as mk_plan's `missing`. */
#pragma once

#include "error.h"
#include "gpus.h"

#define MKI_ENTRY_BYTES 2048

#ifdef _MSC_VER
static __declspec(thread) char mki_entry[MKI_ENTRY_BYTES];
#else
static __thread char mki_entry[MKI_ENTRY_BYTES];
#endif

/* Like strcat, but stops when `text` is full. */
static inline void mki_append(char *text, size_t size, const char *more) {
  size_t used = strlen(text);
  while (*more && used + 1 < size) text[used++] = *more++;
  text[used] = '\0';
}

/* Appends `key = "value"` to a list of manifest parameters. The value may be any text. */
static inline void mki_describe_text(char *text, size_t size, const char *key, const char *value) {
  mki_append(text, size, *text ? ", " : "");
  mki_append(text, size, key);
  mki_append(text, size, " = \"");
  for (; *value; value++) {
    const unsigned char byte = (unsigned char)*value;
    char spelt[8] = {*value};
    if (byte < ' ' || byte > '~' || byte == '"' || byte == '\\') (void)snprintf(spelt, sizeof spelt, "\\x%02X", byte);
    mki_append(text, size, spelt);
  }
  mki_append(text, size, "\"");
}

/* Writes mki_entry. Gives it, or NULL if it was cut short. */
static inline const char *mki_write_entry(const char *op, const char *parameters, int32_t compute_capability,
                                          mk_family family) {
  const mki_family_facts *facts = mki_facts_of(family);
  const char *arch = facts->arch ? facts->arch : mki_arch_of(compute_capability)->advised;
  (void)snprintf(mki_entry, sizeof mki_entry, "{ op = \"%.100s\"%s", op, *parameters ? ", " : "");
  mki_append(mki_entry, sizeof mki_entry, parameters);
  mki_describe_text(mki_entry, sizeof mki_entry, "arch", arch);
  if (family != MK_FAMILY_ANY) mki_describe_text(mki_entry, sizeof mki_entry, "family", facts->name);
  mki_append(mki_entry, sizeof mki_entry, " }");
  return strlen(mki_entry) + 1 < sizeof mki_entry ? mki_entry : NULL;
}

/* The plan may be NULL, or that of an older caller, which lacks the field. */
static inline void mki_set_missing(mk_plan *plan, const char *entry) {
  if (plan && plan->size >= offsetof(mk_plan, missing) + sizeof plan->missing) plan->missing = entry;
}

/* Ends a _plan function, given the status of making `ours`. A refusal changes only `missing` in the caller's plan. */
static inline mk_status mki_export_plan(mk_status status, const mk_plan *ours, mk_plan *theirs) {
  if (status == MK_OK) return mki_export("plan", theirs, ours, sizeof *ours);
  mki_set_missing(theirs, status == MK_ERROR_NOT_IN_BUNDLE ? ours->missing : NULL);
  return status;
}

/* What the functions of an operation do in a bundle that has none of its kernels, and so none of its host code.
 * `needed` names the parameters that have no default. The device and the plan may be NULL. */
static inline mk_status mki_refuse_absent(const char *op, const char *needed, const mk_device *device, mk_plan *plan) {
  mki_set_missing(plan, mki_write_entry(op, "", device ? device->compute_capability : 0, MK_FAMILY_ANY));
  return MKI_FAIL(MK_ERROR_NOT_IN_BUNDLE, "this bundle has no %.100s; add to the manifest: %.200s%s%.100s", op,
                  mki_entry, *needed ? ", with this call's " : "", needed);
}
