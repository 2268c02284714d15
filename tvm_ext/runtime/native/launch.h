/* How TVM's generated code starts a parallel loop. */
#pragma once
#include <stdint.h>

/* Not weak, to win over the null definitions in the generated objects. Hidden, or TVM would point
 * the hook at its own runtime when it loads the library. */
#define HOOK __attribute__((visibility("hidden")))

typedef struct {
  void* sync_handle;
  int32_t num_task;
} Team;

typedef int Task(int number, Team* team, void* closure);

static int launch_alone(Task* task, void* closure, int tasks) {
  Team team = {0, 1};
  return task(0, &team, closure);
}
