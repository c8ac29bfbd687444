#!/usr/bin/env bash
# Install Onetake as a new user would, with the newest libraries, then train, sample and export there.
#   scripts/check_wheel.sh        from a wheel built here
#   scripts/check_wheel.sh git    from the last commit, through git+file://
set -euo pipefail
newest=3.14  # the last Python for which every dependency has wheels
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

python=${PYTHON:-python$newest}
if [ -z "${PYTHON:-}" ] && ! "$python" --version &>/dev/null; then
  if micromamba create --quiet --yes --prefix "$scratch/python" --channel conda-forge "python=$newest" pip; then
    python=$scratch/python/bin/python
  else
    echo "There is no Python $newest, so this checks the newest one here." >&2
    python=$(PYENV_VERSION=$(pyenv latest 3 2>/dev/null) python3 -c 'import sys; print(sys.executable)')
  fi
fi
"$python" -m venv env

if [ "${1:-wheel}" = git ]; then
  package="git+file://$checkout"
else
  # Built from a copy of the sources, so that no stale build folder can hide a missing file.
  mkdir source && cp -r "$checkout"/{src,pyproject.toml,README.md,LICENSE} source
  env/bin/pip wheel --quiet --no-deps --wheel-dir dist ./source
  package=$(echo dist/onetake-*.whl)
fi
env/bin/pip install --quiet --no-compile "$package"
env/bin/python --version
env/bin/pip list 2>/dev/null | grep -E '^(onetake|av|torch|diffusers|numpy) '
test -e env/lib/python3*/site-packages/onetake/py.typed

export PYTHONWARNINGS=error::DeprecationWarning:onetake.media.readers.container,error::DeprecationWarning:onetake.media.writing
clips=$checkout/../shared/data/cardiac_mri
if [ -d "$clips" ]; then
  run=run
  env/bin/onetake train "$clips" --out $run --preset tiny --condition slice_position
else
  run=onetake-demo/run
  env/bin/onetake demo --minutes 0.5  # it writes its clips as videos, and reads them back
fi
test -s $run/report.html
env/bin/onetake export $run --out model
env/bin/onetake sample model --out samples --count 2
env/bin/python -c 'import onetake; assert onetake.read_video("samples/0001.mp4").frames.any()'
