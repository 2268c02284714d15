/* What generated code expects of a runtime: THREADS threads, and the two workspace functions that
 * the including file defines. */
#include "sizes.h"

#if THREADS > 1
#include "pool.c"
#else
#include "launch.h"
enum { own_seat };
HOOK void* __TVMBackendParallelLaunch = (void*)launch_alone;
HOOK void tvm_ext_yield(void) {}
#endif

static void* workspace_alloc(int device, int id, uint64_t bytes, int code, int bits);
static int workspace_free(int device, int id, void* block);

/* Only the objects of format version 1 have barriers, and they are linked for one thread. */
static int meet_nobody(int task, Team* team) { return 0; }

static void drop_message(const char* message) {}

HOOK void* __TVMBackendParallelBarrier = (void*)meet_nobody;
HOOK void* __TVMBackendAllocWorkspace = (void*)workspace_alloc;
HOOK void* __TVMBackendFreeWorkspace = (void*)workspace_free;
HOOK void* __TVMAPISetLastError = (void*)drop_message;

#define STUB __attribute__((weak, visibility("hidden")))
STUB void TVMFFIErrorSetRaisedFromCStr(const char* kind, const char* message) {}
STUB void TVMFFIErrorSetRaisedFromCStrParts(const char* kind, const char** parts, int count) {}

/* Runs the model. Gives 0, or the number of the first check that failed. */
static int run_checked(void* const* tensors, void* weights, void* arena) {
  int32_t status = 0;
  tvm_ext_run(SPREAD(tensors) weights, arena);
#if CAN_FAIL
  int tvm_ext_status(void* arena, int32_t* status);
  tvm_ext_status(arena, &status);
#endif
  return status;
}
