#!/usr/bin/env bash
# Install Onetake into a new environment outside the checkout, and run a short demo there.
#   scripts/check_wheel.sh        from a wheel built here
#   scripts/check_wheel.sh git    from the last commit, through git+file://
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv env
if [ "${1:-wheel}" = git ]; then
  package="git+file://$checkout"
else
  # Built from a copy of the sources, so that no stale build folder can hide a missing file.
  mkdir source && cp -r "$checkout"/{src,pyproject.toml,README.md,LICENSE} source
  env/bin/pip wheel --quiet --no-deps --wheel-dir dist ./source
  package=$(echo dist/onetake-*.whl)
fi
env/bin/pip install --quiet --no-compile --constraint "$checkout/constraints.txt" "$package"

env/bin/onetake --version
env/bin/onetake demo --minutes 0.5
test -s onetake-demo/run/report.html
test -e env/lib/python3*/site-packages/onetake/py.typed
