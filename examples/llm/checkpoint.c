/* A safetensors file is the length of its header in 8 bytes, that header in JSON, and then the tensors' bytes. */
#include "llm.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>
#include <unistd.h>

/* Adds the header's entries to the checkpoint, each with the address and the count of its bytes. */
static void add_file(json_t *checkpoint, const char *path) {
  const int file = open(path, O_RDONLY);
  REQUIRE(file >= 0, "%s: %s", path, strerror(errno));
  const json_int_t size = lseek(file, 0, SEEK_END);
  REQUIRE(size >= 8, "%s is truncated: it has %lld bytes", path, size);
  const char *bytes = mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, file, 0);
  REQUIRE(bytes != MAP_FAILED, "%s: %s", path, strerror(errno));
  close(file);

  uint64_t header_bytes;
  json_error_t error;
  memcpy(&header_bytes, bytes, sizeof header_bytes);
  REQUIRE(header_bytes <= (uint64_t)size - 8, "%s is truncated within its header, or is not in safetensors", path);
  json_t *header = json_loadb(bytes + 8, header_bytes, JSON_REJECT_DUPLICATES, &error), *entry = NULL;
  REQUIRE(header, "%s has a damaged header: %s", path, error.text);
  json_object_del(header, "__metadata__");

  const json_int_t data_start = 8 + (json_int_t)header_bytes;
  const char *name = NULL;
  json_object_foreach(header, name, entry) {
    json_int_t begin = -1, end = -1;
    json_unpack(entry, "{s:[II]}", "data_offsets", &begin, &end);
    REQUIRE(begin >= 0 && end >= begin, "%s has a damaged header: %s has no valid data_offsets", path, name);
    REQUIRE(end <= size - data_start, "%s is truncated: %s ends %lld bytes past its end", path, name,
            end - (size - data_start));
    REQUIRE(!json_object_get(checkpoint, name), "%s has %s, and so has another file", path, name);
    json_object_set_new(entry, "address", json_integer((intptr_t)(bytes + data_start + begin)));
    json_object_set_new(entry, "bytes", json_integer(end - begin));
    json_object_set(checkpoint, name, entry);
  }
  json_decref(header);
}

json_t *checkpoint_open(const char *folder) {
  char pattern[PATH_BYTES];
  glob_t files;
  snprintf(pattern, sizeof pattern, "%s/model*.safetensors", folder);
  REQUIRE(glob(pattern, 0, NULL, &files) == 0, "there is no %s", pattern);
  json_t *checkpoint = json_object();
  for (size_t i = 0; i < files.gl_pathc; i++) add_file(checkpoint, files.gl_pathv[i]);
  globfree(&files);
  return checkpoint;
}

void checkpoint_take(json_t *checkpoint, const char *name, mk_tensor to) {
  json_t *entry = json_object_get(checkpoint, name), *shape = NULL;
  const char *dtype = NULL, *wanted_dtype = to.dtype == MK_F16 ? "F16" : "BF16";
  json_int_t address = 0, bytes = 0;
  REQUIRE(entry, "the checkpoint has no %s, which config.json calls for; is a file missing?", name);
  REQUIRE(!json_unpack(entry, "{ss so sI sI}", "dtype", &dtype, "shape", &shape, "address", &address, "bytes", &bytes),
          "the checkpoint's %s has no dtype or no shape", name);

  json_t *wanted = json_array();
  for (int axis = to.rank == 3; axis < to.rank; axis++) json_array_append_new(wanted, json_integer(to.shape[axis]));
  REQUIRE(strcmp(dtype, wanted_dtype) == 0 && json_equal(shape, wanted), "%s is %s %s, but config.json calls for %s %s",
          name, dtype, json_dumps(shape, JSON_ENCODE_ANY), wanted_dtype, json_dumps(wanted, 0));
  const size_t wanted_bytes = bytes_of(mk_tensor_of(NULL, to.dtype, to.rank, to.shape, NULL));
  REQUIRE((size_t)bytes == wanted_bytes, "%s has %lld bytes, but its shape takes %zu", name, bytes, wanted_bytes);
  device_write(to.data, (const void *)(intptr_t)address, wanted_bytes);
  json_decref(wanted);
  json_object_del(checkpoint, name);
}

void checkpoint_close(json_t *checkpoint) {
  const char *name = NULL;
  json_t *entry = NULL;
  json_object_foreach(checkpoint, name, entry) {
    const bool follows_from_config = strstr(name, "rotary_emb.inv_freq");
    REQUIRE(follows_from_config, "the checkpoint has %s, which config.json does not call for", name);
  }
  json_decref(checkpoint);
}
