#!/usr/bin/env bash
# Installs the last commit from its wheel, then from its git URL, and runs the main job with each
# in an empty folder. It takes several minutes, so it is no part of `make test`.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bin=$scratch/environment/bin

run_in_an_empty_folder() {
  (cd "$(mktemp -d "$scratch/empty.XXXX")" && "$bin/ppl-compare" run --require hmc && test -s runs/*/report.html)
}

git clone --quiet "$repository" "$scratch/clone"
"${PYTHON:-python3}" -m venv "$scratch/environment"
"$bin/pip" wheel --quiet --no-deps --wheel-dir "$scratch" "$scratch/clone"
names=$("$bin/python" -m zipfile --list "$scratch"/*.whl | tail -n +2 | cut -d/ -f1 | grep -v dist-info | sort -u)
test "$names" = ppl_compare

"$bin/pip" install --quiet -c "$repository/constraints.txt" "$scratch"/*.whl
run_in_an_empty_folder

"$bin/pip" uninstall --quiet --yes ppl-compare
"$bin/pip" install --quiet "git+file://$repository"
run_in_an_empty_folder
echo "The wheel and the git URL both work."
