#!/usr/bin/env bash
# All that we want from a GPU, in under ten minutes: its tests, the benchmarks, and a short real training.
#   scripts/check_gpu.sh [CLIPS]    CLIPS is a folder to train on; by default the demo draws its own
# The log and a sheet of real and generated frames go to RESULTS. Every part runs, also after a failure.
set -u
cd "$(dirname "$0")/.."
python=${PYTHON:-python3} device=${DEVICE:-cuda} results=${RESULTS:-gpu-check}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$results"
exec > >(tee "$results/log.txt") 2>&1
export PYTHONPATH="$PWD/src${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1

"$python" -c "from onetake.system.hardware import pick_device; pick_device('$device')" || exit

failed=0
part() {  # its seconds, then Python's arguments
  echo "== ${*:2}"
  timeout --kill-after 3 "$1" "$python" "${@:2}" || { echo "== FAILED with status $?"; failed=1; }
}

run=$scratch/run
if [ $# -gt 0 ]; then
  part 150 -m onetake train "$1" --out "$run" --minutes 2 --device "$device"
else
  part 150 -m onetake demo --out "$scratch" --minutes 2 --device "$device"
fi
part 20 scripts/draw_sheet.py "$run" "$results/samples.png"
[ "${device%:*}" != cuda ] || part 170 -m pytest -m gpu --numprocesses 4
part 60 benchmarks/stages.py --device "$device"
part 85 benchmarks/unet.py --device "$device" --repeats 3
part 60 benchmarks/meanflow.py --device "$device" --repeats 3
exit $failed
