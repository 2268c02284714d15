#!/bin/sh
# A real AArch64 TVM RPC server under QEMU, on 127.0.0.1. For Debian 12; needs no root.
#
#     sh tests/boards/aarch64_server.sh FOLDER [PORT]
#
# The first run unpacks Debian's arm64 Python and the `relax` extra's wheels into FOLDER.
set -eu
mkdir -p "$1"
root=$(cd "$1" && pwd)

if [ ! -e "$root/ready" ]; then
    mkdir -p "$root/apt/lists/partial" "$root/apt/archives/partial"
    touch "$root/apt/status"
    arm64_apt() {
        apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 \
            -o Dir::State="$root/apt" -o Dir::State::status="$root/apt/status" \
            -o Dir::Cache="$root/apt" -o Debug::NoLocking=1 "$@"
    }
    arm64_apt update
    arm64_apt install --download-only --no-install-recommends python3.11 libstdc++6
    for deb in "$root"/apt/archives/*.deb; do dpkg-deb -x "$deb" "$root"; done
    "${PYTHON:-python3}" -m pip install --quiet --target "$root/site" --only-binary :all: \
        --python-version 3.11 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post1 cloudpickle psutil tornado
    touch "$root/ready"
fi

# TVM's launcher starts a second Python, which the kernel could not run. So serve from this one.
exec env PYTHONHOME="$root/usr" PYTHONPATH="$root/site" TVM_USE_RUNTIME_LIB=1 \
    qemu-aarch64 -L "$root" -cpu cortex-a72 "$root/usr/bin/python3.11" -c "
from tvm.rpc.server import PopenRPCServerState
server = PopenRPCServerState('127.0.0.1', ${2:-9090}, ${2:-9090} + 1)
server.thread.join()
"
