/* The little of a C library that most models need on AArch64 and Hexagon Linux. With it, a first
 * emulated run does not wait a minute for Zig to build a whole one. */
#include <stddef.h>
#include <stdint.h>

static long system_call(long number, long first, long second, long third) {
#ifdef __hexagon__
  register long n __asm__("r6") = number, a __asm__("r0") = first;
  register long b __asm__("r1") = second, c __asm__("r2") = third;
  __asm__ volatile("trap0(#1)" : "+r"(a) : "r"(n), "r"(b), "r"(c) : "memory");
#else
  register long n __asm__("x8") = number, a __asm__("x0") = first;
  register long b __asm__("x1") = second, c __asm__("x2") = third;
  __asm__ volatile("svc 0" : "+r"(a) : "r"(n), "r"(b), "r"(c) : "memory");
#endif
  return a;
}

enum { READ = 63, WRITE = 64, EXIT = 93 };

long read(int file, void* to, size_t bytes) { return system_call(READ, file, (long)to, bytes); }

long write(int file, const void* from, size_t bytes) {
  return system_call(WRITE, file, (long)from, bytes);
}

int main(void);
void _start(void) { system_call(EXIT, main(), 0, 0); }

void* memset(void* to, int value, size_t bytes) {
  while (bytes--) ((char*)to)[bytes] = value;
  return to;
}

void* memmove(void* to, const void* from, size_t bytes) {
  for (size_t i = 0; i < bytes; i++) {
    const size_t at = (uintptr_t)to < (uintptr_t)from ? i : bytes - 1 - i;
    ((char*)to)[at] = ((const char*)from)[at];
  }
  return to;
}

void* memcpy(void*, const void*, size_t) __attribute__((alias("memmove")));

#ifdef __hexagon__
void* __hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void*, const void*, size_t)
    __attribute__((alias("memmove")));
#endif
