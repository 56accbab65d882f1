#!/bin/sh
# Checks the vectors' digests on AArch64, under qemu-user, on the reference and the tuned kernels.
# It needs Debian, qemu-aarch64 and `make test`'s .venv. It installs nothing outside build/.
set -eu
cd "$(dirname "$0")/.."
arm=$PWD/build/aarch64

if [ ! -e "$arm/ready" ]; then
    mkdir -p "$arm/apt/lists/partial" "$arm/apt/archives/partial" "$arm/root"
    : >"$arm/apt/status"
    set -- -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o APT::Sandbox::User="$(id -un)" \
        -o Dir::State::Lists="$arm/apt/lists" -o Dir::State::Status="$arm/apt/status" -o Dir::Cache="$arm/apt" \
        -o Dir::Cache::Archives="$arm/apt/archives" -o Debug::NoLocking=1
    apt-get "$@" update
    apt-get "$@" install -y --download-only --no-install-recommends python3 libstdc++6 libgomp1
    for package in "$arm"/apt/archives/*.deb; do dpkg-deb -x "$package" "$arm/root"; done
    version=$(qemu-aarch64 -L "$arm/root" "$arm/root/usr/bin/python3" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    # shellcheck disable=SC2046
    .venv/bin/pip install --quiet --no-warn-conflicts --upgrade --target "$arm/site" --python-version "$version" --only-binary=:all: \
        --platform manylinux_2_34_aarch64 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        $(.venv/bin/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"])')
    touch "$arm/ready"
fi

env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE \
    PYTHONPATH="$PWD:$PWD/verifier:$arm/site" PYTHONPYCACHEPREFIX="$arm/pycache" NUMBA_CACHE_DIR="$(mktemp -d "$arm/numba.XXXX")" \
    qemu-aarch64 -cpu neoverse-n1 -L "$arm/root" "$arm/root/usr/bin/python3" -m tools.digests aarch64
