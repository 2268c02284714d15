/* A QEMU plugin that counts executed instructions. Distributions ship no header for the API. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

size_t qemu_plugin_tb_n_insns(const void* block);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*on)(uint64_t, void*));
void qemu_plugin_register_vcpu_tb_exec_cb(void* block, void (*on)(unsigned, void*), int flags,
                                          void* data);
void qemu_plugin_register_atexit_cb(uint64_t id, void (*on)(uint64_t, void*), void* data);

int qemu_plugin_version = API_VERSION;

static unsigned long long executed;

static void on_execute(unsigned cpu, void* size) { executed += (uintptr_t)size; }

static void on_translate(uint64_t id, void* block) {
  qemu_plugin_register_vcpu_tb_exec_cb(block, on_execute, 0, (void*)qemu_plugin_tb_n_insns(block));
}

static void on_end(uint64_t id, void* data) { fprintf(stderr, "executed %llu\n", executed); }

int qemu_plugin_install(uint64_t id, const void* info, int argc, char** argv) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
  qemu_plugin_register_atexit_cb(id, on_end, NULL);
  return 0;
}
