"""The default thread count, on machines that are made of files."""

import pytest

from tvm_ext import targets
from tvm_ext.errors import TvmExtError
from tvm_ext.targets import cores

CPUS = "sys/devices/system/cpu"
GROUPS = "sys/fs/cgroup"


def rated(*capacities):
    return {f"{CPUS}/cpu{n}/cpu_capacity": each for n, each in enumerate(capacities)}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({f"{CPUS}/cpu{n}/topology/thread_siblings_list": n % 4 for n in range(8)}, 4),
        (rated(*[414] * 4, *[1024] * 4), 4),
        (rated(*[325] * 4, 828, 828, 828, 1024), 4),
        (rated(*[1024] * 8), 8),
        ({"sys/devices/cpu_atom/cpus": "2,4-7"}, 3),
        ({"sys/devices/cpu_atom/cpus": "0-7"}, 8),
        ({"proc/self/cgroup": "0::/", f"{GROUPS}/cpu.max": "250000 100000"}, 2),
        ({"proc/self/cgroup": "0::/", f"{GROUPS}/cpu.max": "50000 100000"}, 1),
        (
            {
                "proc/self/cgroup": "0::/pods/web/worker",
                f"{GROUPS}/pods/cpu.max": "600000 100000",
                f"{GROUPS}/pods/web/cpu.max": "300000 100000",
                f"{GROUPS}/pods/web/worker/cpu.max": "max 100000",
                f"{GROUPS}/pods/other/cpu.max": "100000 100000",
            },
            3,
        ),
        (
            {
                "proc/self/cgroup": "3:cpuset:/\n2:cpu,cpuacct:/docker/a:b\n0::/",
                f"{GROUPS}/cpu/docker/cpu.cfs_quota_us": 500000,
                f"{GROUPS}/cpu/docker/cpu.cfs_period_us": 100000,
                f"{GROUPS}/cpu/docker/a:b/cpu.cfs_quota_us": -1,
                f"{GROUPS}/cpu/docker/a:b/cpu.cfs_period_us": 100000,
            },
            5,
        ),
    ],
)
def test_usable_cores(files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "allowed_cpus", lambda: list(range(8)))
    separate = {f"{CPUS}/cpu{n}/topology/thread_siblings_list": n for n in range(8)}
    for name, text in (separate | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cores.usable_cores(tmp_path) == expected


def test_tvm_num_threads_sets_only_the_default_for_this_machine(monkeypatch):
    monkeypatch.setenv("TVM_NUM_THREADS", "3")
    assert [targets.resolve(name).threads for name in ("host", "llvm", "cortex-a53")] == [3, 3, 4]
    assert targets.resolve("host", 2).threads == 2
    monkeypatch.setenv("TVM_NUM_THREADS", "many")
    with pytest.raises(TvmExtError, match="TVM_NUM_THREADS"):
        targets.resolve("host")
