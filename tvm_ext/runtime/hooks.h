/* What TVM's generated code expects of a runtime. These defaults need none: one thread, and the
 * two workspace functions that the including file defines. When TVM loads the library, it points
 * the hooks at its own thread pool and allocator. */
#include <stdint.h>

typedef struct {
  void* sync_handle;
  int32_t num_task;
} Team;

static void* workspace_alloc(int device, int id, uint64_t bytes, int code, int bits);
static int workspace_free(int device, int id, void* block);

static int launch_alone(int (*task)(int, Team*, void*), void* closure, int tasks) {
  Team team = {0, 1};
  return task(0, &team, closure);
}

static int meet_nobody(int task, Team* team) { return 0; }

static void drop_message(const char* message) {}

/* Not weak: they must win over the null definitions in the generated objects. */
void* __TVMBackendParallelLaunch = (void*)launch_alone;
void* __TVMBackendParallelBarrier = (void*)meet_nobody;
void* __TVMBackendAllocWorkspace = (void*)workspace_alloc;
void* __TVMBackendFreeWorkspace = (void*)workspace_free;
void* __TVMAPISetLastError = (void*)drop_message;

#define STUB __attribute__((weak, visibility("hidden")))
STUB void TVMFFIErrorSetRaisedFromCStr(const char* kind, const char* message) {}
STUB void TVMFFIErrorSetRaisedFromCStrParts(const char* kind, const char** parts, int count) {}
