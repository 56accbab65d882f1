#!/bin/sh
# Installs the wheel with no extras, outside the checkout, and uses it. That can bring newer libraries than the tests have.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv venv
venv/bin/pip wheel --quiet --no-deps "$checkout"
venv/bin/pip install --quiet gotp-*.whl
venv/bin/gotp conformance
venv/bin/gotp demo
