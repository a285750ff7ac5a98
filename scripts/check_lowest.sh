#!/usr/bin/env bash
# Runs the tests with every dependency at the lower bound that pyproject.toml states. On x86 Linux
# the oldest torch brings 5 GB of CUDA libraries, so this is no part of `make test`.
set -euo pipefail
cd "$(dirname "$0")/.."
environment=${LOWEST:-build/lowest}

"${PYTHON:-python3}" -m venv "$environment"
"$environment/bin/pip" install --quiet uv
install=("$environment/bin/uv" pip install --quiet --python "$environment")
"${install[@]}" --resolution lowest-direct --upgrade --extra cluster --requirement pyproject.toml
"${install[@]}" --no-deps --editable .
"${install[@]}" gymnasium hypothesis openpyxl pytest "pytest-xdist>=3.8"
"$environment/bin/pytest" -n 2 --dist loadfile --no-loadscope-reorder "$@"
