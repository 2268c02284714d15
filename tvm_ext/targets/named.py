"""The named targets. To add a CPU, add one line."""

from .cpu import KIB, Cpu, describe

_AVX2 = ("sse2", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c", "bmi", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")


def _x86(name: str, mcpu: str, features: tuple[str, ...], l2_kib: int) -> Cpu:
    return describe(name, "x86_64-linux-gnu", mcpu, features, l2_bytes=l2_kib * KIB, threads=4)


def _cortex(name: str, features: tuple[str, ...], l1_kib: int, l2_kib: int, cores: int) -> Cpu:
    """`l2_kib` is one core's share. The cryptography units are optional, so they are off."""
    return describe(
        name,
        "aarch64-linux-gnu",
        name,
        features,
        mattr=("+neon", "-aes", "-sha2"),
        l1_bytes=l1_kib * KIB,
        l2_bytes=l2_kib * KIB,
        threads=cores,
    )


def hexagon(name: str, version: int) -> Cpu:
    return describe(
        name,
        "hexagon-unknown-linux-musl",
        f"hexagonv{version}",
        ["hvx"],
        mattr=(f"+hvxv{version}", "+hvx-length128b"),
        l1_bytes=16 * KIB,
        l2_bytes=512 * KIB,
    )


# Each target, with the hardware that it stands for.
CATALOGUE: tuple[tuple[Cpu, str], ...] = (
    (_x86("x86-avx2", "haswell", _AVX2, 256), "Haswell, Zen and later"),
    (_x86("x86-avx512", "skylake-avx512", _AVX512, 1024), "Skylake-SP, Zen 4 and later"),
    (_x86("x86-avx512-vnni", "cascadelake", (*_AVX512, "avx512vnni"), 1024), "Cascade Lake, Zen 4"),
    (_cortex("cortex-a53", ("neon",), 32, 128, cores=4), "Raspberry Pi 3, TI AM62"),
    (_cortex("cortex-a72", ("neon",), 32, 256, cores=4), "Raspberry Pi 4, TI TDA4"),
    (_cortex("cortex-a76", ("neon", "fullfp16", "rdm", "dotprod"), 64, 512, 4), "Raspberry Pi 5"),
    (hexagon("hexagon-v66", 66), "Snapdragon 855 and 865 DSP"),
)

NAMED: dict[str, Cpu] = {cpu.name: cpu for cpu, _ in CATALOGUE}
