/* A model with no runtime and no heap. entry.h defines its one public function. */
#include "hooks.h"

#define ALIGNMENT 128

__asm__(".pushsection .rodata\n"
        ".balign 128\n"
        "model_weights:\n"
        ".incbin \"weights.bin\"\n"
        ".byte 0\n"
        ".popsection\n");
extern const char model_weights[] __attribute__((visibility("hidden")));

/* Tensors, and after them each thread's scratch space for fallback ops. */
#define WORKSPACE_START ((ARENA_BYTES + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT)
static char arena[WORKSPACE_START + THREADS * WORKSPACE_BYTES + 1]
    __attribute__((aligned(ALIGNMENT)));
static uint64_t workspace_used[THREADS];

static char* own_workspace(void) { return arena + WORKSPACE_START + own_seat * WORKSPACE_BYTES; }

static void* workspace_alloc(int device, int id, uint64_t bytes, int code, int bits) {
  char* block = own_workspace() + workspace_used[own_seat];
  workspace_used[own_seat] += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  if (workspace_used[own_seat] > WORKSPACE_BYTES) __builtin_trap();
  return block;
}

/* TVM frees in the reverse order of allocation. */
static int workspace_free(int device, int id, void* block) {
  workspace_used[own_seat] = (char*)block - own_workspace();
  return 0;
}

static int run(void* const* tensors) { return run_checked(tensors, (void*)model_weights, arena); }

#include "entry.h"
