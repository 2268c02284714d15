"""Describing the host, or any TVM target, by asking TVM's LLVM."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from types import ModuleType
from typing import Any

from ..errors import TvmExtError, suggest
from . import machine
from .cores import default_threads
from .cpu import KIB, Cpu, arch_of, describe
from .instruction_sets import instruction_set
from .named import NAMED, hexagon


def _tvm() -> ModuleType:
    try:
        import tvm
    except ImportError as error:
        raise TvmExtError(
            f"This needs TVM, which cannot be imported ({error}). "
            "Install one with `pip install '.[relay]'` or `pip install '.[relax]'` in the clone."
        ) from error
    if not tvm.get_global_func("target.build.llvm", allow_missing=True):
        raise TvmExtError("This TVM was built without LLVM. Build it with USE_LLVM=ON.")
    return tvm


@cache
def has_backend(arch: str) -> bool:
    """Whether TVM's own LLVM can generate code for the architecture."""
    return arch in {arch_of(str(name)) for name in _tvm().target.codegen.llvm_get_targets()}


def _features(triple: str, mcpu: str, mattr: list[str]) -> frozenset[str]:
    tvm = _tvm()
    target = tvm.target.Target({"kind": "llvm", "mtriple": triple, "mcpu": mcpu, "mattr": mattr})
    found = {str(name) for name in tvm.target.codegen.llvm_get_cpu_features(target)}
    return frozenset(found & instruction_set(arch_of(triple)).known_features.keys())


def host() -> Cpu:
    return replace(_host(), threads=default_threads())


@cache
def _host() -> Cpu:
    codegen = _tvm().target.codegen
    triple, mcpu = str(codegen.llvm_get_system_triple()), str(codegen.llvm_get_system_cpu())
    # A hypervisor can hide what the model name promises, and a new CPU has no name in an old LLVM.
    promised = _features(triple, mcpu, [])
    present = machine.features() or promised
    mattr = [f"+{name}" for name in sorted(present - promised)]
    mattr += [f"-{name}" for name in sorted(promised - present)]
    return describe(
        "host",
        triple,
        mcpu,
        _features(triple, mcpu, mattr),
        mattr=mattr,
        l1_bytes=machine.cache_bytes(1, 32 * KIB),
        l2_bytes=machine.cache_bytes(2, 256 * KIB),
    )


def _options_in(text: str) -> dict[str, object]:
    """Read JSON, a TVM tag, or the `llvm -mcpu=...` form, which newer TVMs no longer parse."""
    try:
        if text.startswith("{"):
            return dict(json.loads(text))
        kind, *words = shlex.split(text)
    except ValueError as error:
        raise TvmExtError(f"Cannot read the target {text!r}: {error}.") from error
    if not words and kind != "llvm":
        try:
            return dict(_tvm().target.Target(kind).export())
        except (ValueError, RuntimeError) as error:
            hint = suggest(kind, ["host", *NAMED])
            raise TvmExtError(
                f"Unknown target {kind!r}. {hint} `tvm-ext targets` lists them."
            ) from error
    options: dict[str, object] = {"kind": kind}
    key = ""
    for word in words:
        if word.startswith("-"):
            key, _, value = word.lstrip("-").partition("=")
            options[key] = value
        elif key and not options[key]:
            options[key] = word
        else:
            raise TvmExtError(f"Cannot read {word!r} in the target. Write it like -mcpu=haswell.")
    return options


def from_tvm(target: object) -> Cpu:
    """Describe a TVM target given as text, a dict or a `tvm.target.Target`."""
    if isinstance(target, str):
        options = _options_in(target)
    elif isinstance(target, Mapping):
        options = dict(target)
    elif isinstance(target, _tvm().target.Target):
        options = dict(target.export())
    else:
        raise TvmExtError(
            f"A target is a name, a dict or a tvm.target.Target, not a {type(target).__name__}."
        )
    kind = str(options.get("kind", ""))
    if kind not in ("llvm", "hexagon"):
        raise TvmExtError(
            f"Cannot compile for a target of kind {kind!r}: the kernels are for CPUs and DSPs. "
            "Use an `llvm` target, or a name from `tvm-ext targets`."
        )
    mcpu = str(options.get("mcpu") or "generic")
    triple = str(options.get("mtriple") or ("hexagon" if kind == "hexagon" else _host().triple))
    arch = arch_of(triple)
    if arch == "hexagon":
        version = re.fullmatch(r"hexagonv(6[6-9]|7\d)", mcpu)
        if not version:
            raise TvmExtError(f"Hexagon needs an mcpu of hexagonv66 or later, not {mcpu!r}.")
        return hexagon(f"hexagon-v{version[1]}", int(version[1]))
    if mcpu == "native" and arch == machine.arch():
        return host()
    _check_known(triple, mcpu)
    mattr = _attributes(options.get("mattr") or [])
    cores = str(options.get("num-cores", default_threads() if arch == machine.arch() else 1))
    if not cores.isdecimal() or int(cores) < 1:
        raise TvmExtError(f"num-cores must be a whole number above 0, not {cores!r}.")
    alike = [cpu for cpu in (_host(), *NAMED.values()) if (cpu.arch, cpu.mcpu) == (arch, mcpu)]
    return describe(
        f"{arch}-{mcpu}",
        triple,
        mcpu,
        _features(triple, mcpu, mattr),
        mattr=mattr,
        l1_bytes=alike[0].l1_bytes if alike else 32 * KIB,
        l2_bytes=alike[0].l2_bytes if alike else 256 * KIB,
        threads=int(cores),
    )


def _attributes(given: Any) -> list[str]:
    names = given.split(",") if isinstance(given, str) else given
    mattr = [str(name) for name in names]
    if not all(re.fullmatch(r"[+-][\w.-]+", name) for name in mattr):
        raise TvmExtError(f"Cannot read mattr {mattr}. Write each like +neon or -avx512f.")
    return mattr


def _check_known(triple: str, mcpu: str) -> None:
    """TVM would carry on with a generic CPU, and the model would be slow for no visible reason."""
    if not has_backend(arch_of(triple)):
        raise TvmExtError(
            f"This TVM's LLVM cannot generate code for {triple!r}. Check the mtriple, "
            "or use a name from `tvm-ext targets`."
        )
    tvm = _tvm()
    generic = tvm.target.Target({"kind": "llvm", "mtriple": triple})
    known = {str(name) for name in tvm.target.codegen.llvm_get_cpu_archlist(generic)}
    if mcpu != "generic" and mcpu not in known:
        raise TvmExtError(f"LLVM knows no CPU {mcpu!r} for {triple}. {suggest(mcpu, known)}")
