"""The standalone library and the saved model, called from C as the manual shows."""

import os
import subprocess

import numpy as np
import onnx
import pytest

import tvm_ext
from support import assert_close, make_model
from tvm_ext.errors import TvmExtError
from tvm_ext.runtime.standalone import arena_bytes, save_standalone

BUFFERS = """
#include <stdio.h>
static float x[3 * 33 * 31], b[5], y[5], features[17 * 33 * 31];
static void read_inputs(void) { fread(x, sizeof x, 1, stdin); fread(b, sizeof b, 1, stdin); }
static void write_outputs(void) {
  fwrite(y, sizeof y, 1, stdout);
  fwrite(features, sizeof features, 1, stdout);
}
"""


def run_c(net, folder, main, *libraries):
    (folder / "main.c").write_text(BUFFERS + main)
    subprocess.run(["cc", "main.c", *libraries, "-lm", "-o", "main"], cwd=folder, check=True)
    given = b"".join(array.tobytes() for array in net.feeds.values())
    flat = np.frombuffer(subprocess.check_output(["./main"], cwd=folder, input=given), "f")
    assert_close([flat[:5].reshape(1, 5), flat[5:].reshape(1, 17, 33, 31)], net.expected)


def test_standalone_library(net, tmp_path):
    compiled = net.compiled(threads=1)
    assert save_standalone(compiled, tmp_path / "libnet.a") == "net_run"
    main = f"""
    #include "libnet.h"
    _Static_assert(NET_INPUT0_ELEMENTS == 3 * 33 * 31, "input");
    _Static_assert(NET_ARENA_BYTES == {arena_bytes(compiled)}, "arena");
    int main(void) {{ read_inputs(); net_run(x, b, y, features); write_outputs(); }}
    """
    run_c(net, tmp_path, main, "libnet.a")
    needed = subprocess.check_output(["nm", "-u", "main"], cwd=tmp_path, text=True).lower()
    assert not any(word in needed for word in ("alloc", "memalign", "tvm", "pthread"))
    assert arena_bytes(compiled) <= 1.15 * compiled.peak_live_bytes


def test_two_standalone_models_in_one_program(net, tmp_path):
    other = make_model("(float[5] x) => (float[5] y)", "y = Neg(x)")
    save_standalone(tvm_ext.compile(other, threads=1), tmp_path / "negate.a")
    save_standalone(net.compiled(threads=1), tmp_path / "net.a")
    main = """
    #include "net.h"
    #include "negate.h"
    int main(void) {
      float once[5], twice[5];
      read_inputs();
      negate_run(b, once);
      negate_run(once, twice);
      net_run(x, twice, y, features);
      write_outputs();
    }
    """
    run_c(net, tmp_path, main, "net.a", "negate.a")


# As many threads as were asked for, if there are CPUs for them.
COUNT_THREADS = f"""
#include <dirent.h>
static int has_two_threads(void) {{
  int entries = 0;
  for (DIR* folder = opendir("/proc/self/task"); readdir(folder);) entries++;
  return entries - 2 == {min(2, len(os.sched_getaffinity(0)))};
}}
"""


def test_saved_model_is_a_shared_library_with_a_header_and_threads(net, tmp_path):
    net.compiled(threads=2).save(tmp_path / "net.so")
    main = """
    #include "net.h"
    _Static_assert(NET_OUTPUT1_ELEMENTS == 17 * 33 * 31, "output");
    int main(void) {
      void* session = tvm_ext_open();
      if (!session) return 1;
      read_inputs();
      tvm_ext_infer(session, (void*[]){x, b, y, features});
      tvm_ext_close(session);
      write_outputs();
      return !has_two_threads();
    }
    """
    run_c(net, tmp_path, COUNT_THREADS + main, "./net.so")


def test_a_saved_models_header_replaces_only_its_like(net, tmp_path):
    (tmp_path / "net.h").write_text("mine")
    for _ in range(2):
        net.compiled(threads=1).save(tmp_path / "net.so")
    assert sorted(os.listdir(tmp_path)) == ["net.h", "net.so", "net.so.h"]
    assert (tmp_path / "net.h").read_text() == "mine"


def test_an_archive_has_threads_only_if_asked(net, tmp_path):
    save_standalone(net.compiled(threads=2), tmp_path / "net.a")
    needed = subprocess.check_output(["nm", "-u", "net.a"], cwd=tmp_path, text=True)
    assert "pthread" not in needed and "sched" not in needed
    save_standalone(net.compiled(threads=2), tmp_path / "net.a", threads=2)
    main = """
    #include "net.h"
    int main(void) {
      read_inputs();
      net_run(x, b, y, features);
      write_outputs();
      return !has_two_threads();
    }
    """
    run_c(net, tmp_path, COUNT_THREADS + main, "net.a", "-pthread")


def test_names_never_become_code(tmp_path):
    proto = make_model("(float[2] x) => (float[2] y)", "y = Neg(x)")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = '*/ #error "\\\n??/'
    onnx.checker.check_model(proto)
    assert save_standalone(tvm_ext.compile(proto), tmp_path / "3 d;é.a") == "model_3_d___run"
    subprocess.run(["cc", "-Wall", "-Werror", "-fsyntax-only", tmp_path / "3 d;é.h"], check=True)


def test_library_needs_an_archive_name(net, tmp_path):
    with pytest.raises(TvmExtError, match=r"like model\.a"):
        save_standalone(net.compiled(threads=1), tmp_path / "net.h")
