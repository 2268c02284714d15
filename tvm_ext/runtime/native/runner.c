/* Reads a count of calls (one byte) and the inputs from stdin, and writes the outputs to stdout.
 * A check that failed adds its number, as an int32. */
#include <stddef.h>
#include <stdint.h>

#include "sizes.h"

long read(int file, void* to, size_t bytes);
long write(int file, const void* from, size_t bytes);
int call_model(void* const* tensors);

static int transfer(int is_input, char* at, size_t bytes) {
  while (bytes) {
    const long moved = is_input ? read(0, at, bytes) : write(1, at, bytes);
    if (moved <= 0) return 0;
    at += moved;
    bytes -= moved;
  }
  return 1;
}

int main(void) {
  static const uint64_t bytes[] = TENSOR_BYTES;
  static char space[ALL_TENSOR_BYTES + 128 * TENSORS] __attribute__((aligned(128)));
  void* tensors[TENSORS];
  char calls, *next = space;
  if (!transfer(1, &calls, 1)) return 3;
  for (int i = 0; i < TENSORS; next += (bytes[i++] + 127) / 128 * 128) {
    tensors[i] = next;
    if (i < INPUTS && !transfer(1, next, bytes[i])) return 3;
  }
  int32_t status = 0;
  while (calls--) status = call_model(tensors);
  for (int i = INPUTS; i < TENSORS; i++) {
    if (!transfer(0, tensors[i], bytes[i])) return 4;
  }
  return status && !transfer(0, (char*)&status, sizeof status) ? 4 : 0;
}
