/* The entry points of a saved model: for Python, for C, and for the RPC server of either TVM. */
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "hooks.h"

static void* allocate(uint64_t bytes) {
  const size_t huge_page = 2 << 20;
  const size_t alignment = bytes >= huge_page / 4 ? huge_page : 128;
  const size_t rounded = (bytes / alignment + 1) * alignment;
  void* block;
  if (rounded < bytes || posix_memalign(&block, alignment, rounded)) return NULL;
#ifdef MADV_HUGEPAGE
  if (alignment == huge_page) madvise(block, rounded, MADV_HUGEPAGE);
#endif
  return block;
}

static void* workspace_alloc(int device, int id, uint64_t bytes, int code, int bits) {
  void* block;
  if (posix_memalign(&block, 128, bytes + 1) == 0) return block;
  /* TVM's own kernels report nothing, so to carry on would give wrong values in silence. */
  fputs("tvm-ext: out of memory\n", stderr);
  abort();
}

static int workspace_free(int device, int id, void* block) {
  free(block);
  return 0;
}

/* Python brings its own weights and arena. */
int tvm_ext_call(void* const* tensors, void* weights, void* arena) {
  return run_checked(tensors, weights, arena);
}

/* ---- C ---- */

typedef struct {
  void* weights;
  void* arena;
} Session;

/* They end where the header starts, which the footer gives: see container.py. */
static int read_weights(void* weights) {
  struct {
    uint64_t header_start;
    uint32_t checksum, version;
    char magic[8];
  } footer;
  Dl_info self;
  FILE* file = dladdr((void*)read_weights, &self) ? fopen(self.dli_fname, "rb") : NULL;
  if (!file) return 0;
  const int ok = fseeko(file, -(off_t)sizeof footer, SEEK_END) == 0 &&
                 fread(&footer, sizeof footer, 1, file) == 1 &&
                 memcmp(footer.magic, "\x89tvm-ext", 8) == 0 &&
                 fseeko(file, footer.header_start - WEIGHT_BYTES, SEEK_SET) == 0 &&
                 fread(weights, 1, WEIGHT_BYTES, file) == WEIGHT_BYTES;
  fclose(file);
  return ok;
}

void tvm_ext_close(Session* session) {
  if (!session) return;
  free(session->weights);
  free(session->arena);
  free(session);
}

Session* tvm_ext_open(void) {
  Session* session = malloc(sizeof *session);
  if (!session) return NULL;
  session->weights = allocate(WEIGHT_BYTES);
  session->arena = allocate(ARENA_BYTES);
  if (session->weights && session->arena && read_weights(session->weights)) {
    memset(session->arena, 0, ARENA_BYTES);
    return session;
  }
  tvm_ext_close(session);
  return NULL;
}

int tvm_ext_infer(Session* session, void* const* tensors) {
  return tvm_ext_call(tensors, session->weights, session->arena);
}

/* ---- TVM's packed functions, which take flat uint8 tensors and return a Status ---- */

typedef int Status; /* One of these, or minus the number of a check that failed. */
enum { OK, BAD_ARGUMENTS, CANNOT_OPEN };

/* DLPack's DLTensor. */
typedef struct {
  void* data;
  int32_t device[2], rank, dtype;
  int64_t *shape, *strides;
  uint64_t offset;
} Tensor;

static Session* served;

__attribute__((destructor)) static void close_served(void) { tvm_ext_close(served); }

static Status serve_main(Tensor* const* arguments, int count) {
  static const uint64_t bytes[] = TENSOR_BYTES;
  void* tensors[TENSORS];
  if (count != TENSORS) return BAD_ARGUMENTS;
  for (int i = 0; i < TENSORS; i++) {
    if (arguments[i]->rank != 1 || (uint64_t)arguments[i]->shape[0] < bytes[i]) {
      return BAD_ARGUMENTS;
    }
    tensors[i] = (char*)arguments[i]->data + arguments[i]->offset;
  }
  if (!served && !(served = tvm_ext_open())) return CANNOT_OPEN;
  return -tvm_ext_infer(served, tensors);
}

/* RPC's own download cannot read /proc, whose files have no size. */
static Status serve_cpuinfo(Tensor* const* arguments, int count) {
  if (count != 1 || arguments[0]->rank != 1) return BAD_ARGUMENTS;
  FILE* file = fopen("/proc/cpuinfo", "r");
  if (!file) return CANNOT_OPEN;
  const size_t length = fread(arguments[0]->data, 1, arguments[0]->shape[0], file);
  fclose(file);
  return length ? OK : CANNOT_OPEN;
}

typedef union {
  int64_t integer;
  void* pointer;
} Value;

typedef struct {
  int32_t type, padding;
  Value value;
} Any;

enum { OLD_INT = 0, OLD_TENSOR_POINTER = 7, OLD_TENSOR = 13 };
enum { FFI_INT = 1, FFI_TENSOR_POINTER = 7, FFI_TENSOR = 70, FFI_OBJECT_HEADER_BYTES = 24 };

typedef Status Service(Tensor* const*, int);

static Status serve_old(Service* service, const Value* values, const int* types, int count) {
  Tensor* tensors[TENSORS];
  if (count > TENSORS) return BAD_ARGUMENTS;
  for (int i = 0; i < count; i++) {
    if (types[i] != OLD_TENSOR_POINTER && types[i] != OLD_TENSOR) return BAD_ARGUMENTS;
    tensors[i] = values[i].pointer;
  }
  return service(tensors, count);
}

static Status serve_ffi(Service* service, const Any* values, int count) {
  Tensor* tensors[TENSORS];
  if (count > TENSORS) return BAD_ARGUMENTS;
  for (int i = 0; i < count; i++) {
    if (values[i].type != FFI_TENSOR_POINTER && values[i].type != FFI_TENSOR) return BAD_ARGUMENTS;
    const int skip = values[i].type == FFI_TENSOR ? FFI_OBJECT_HEADER_BYTES : 0;
    tensors[i] = (Tensor*)((char*)values[i].value.pointer + skip);
  }
  return service(tensors, count);
}

/* TVM up to 0.20 looks for the plain name, and later ones for the prefixed name. */
#define EXPORT(name, service)                                                      \
  int name(Value* values, int* types, int count, Value* result, int* result_type, \
           void* self) {                                                           \
    result->integer = serve_old(service, values, types, count);                    \
    *result_type = OLD_INT;                                                        \
    return 0;                                                                      \
  }                                                                                \
  int __tvm_ffi_##name(void* self, const Any* values, int count, Any* result) {    \
    *result = (Any){FFI_INT, 0, {serve_ffi(service, values, count)}};              \
    return 0;                                                                      \
  }

EXPORT(tvm_ext_main, serve_main)
EXPORT(tvm_ext_cpuinfo, serve_cpuinfo)
