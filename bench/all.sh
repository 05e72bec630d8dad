#!/bin/sh
# Takes every measurement on the GPU that docs/performance.md reports, the most important first.
#   bench/all.sh FOLDER [SECONDS [EINSUMS.tsv]]
# Rows that do not fit in SECONDS are left out, and say so. Then `bench/report.py FOLDER` rewrites the docs.
set -u
here=$(cd "$(dirname "$0")" && pwd)
out=${1:?usage: bench/all.sh FOLDER [SECONDS [EINSUMS.tsv]]} seconds=${2:-3600} einsums=${3:-}
python=${PYTHON:-python3}
end=$(($(date +%s) + seconds))
mkdir -p "$out"

left() {
  echo $((end - $(date +%s)))
}

{
  nvidia-smi --id=0 --query-gpu=name,driver_version --format=csv,noheader | sed 's/, /, driver /'
  "$python" -c 'import torch; print(f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")'
} >"$out/machine.txt" &
"$python" "$here/run.py" --seconds $(($(left) - 75)) --out "$out/rows.tsv" ${einsums:+--einsums "$einsums"} \
  scoreboard sm80_ ablation_ novel_ tenth_ train_ host_call model_ unseen_ first_result_attention ${einsums:+tccg} \
  sweep_softmax sweep_layernorm sweep_matmul_a first_result sweep_matmul >/dev/null
wait
"$here/host_cost.sh" >"$out/host_cost.tsv"
if [ "$(left)" -gt 40 ]; then
  "$python" "$here/run.py" --seconds $(($(left) - 5)) --out "$out/tuning.tsv" --recorded-peer --quick \
    --candidates "${CANDIDATES:-8}" unseen_ scoreboard >/dev/null
fi
