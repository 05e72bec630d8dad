#!/bin/sh
# Takes the measurements on the GPU that docs/performance.md reports, the most important first; all but the
# tuner's, which bench.harness.tuning takes.
#   bench/all.sh FOLDER [EINSUMS.tsv]
# Each row is written as soon as it is measured. Then `python3 -m bench.report.pages FOLDER` rewrites the docs.
set -u
here=$(cd "$(dirname "$0")" && pwd)
out=${1:?usage: bench/all.sh FOLDER [EINSUMS.tsv]} einsums=${2:-}
python=${PYTHON:-python3}
mkdir -p "$out"

{
  nvidia-smi --id=0 --query-gpu=name,driver_version --format=csv,noheader | sed 's/, /, driver /'
  "$python" -c 'import torch; print(f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")'
} >"$out/machine.txt"
"$here/harness/host_cost.sh" >"$out/host_cost.tsv"
PYTHONPATH=$here/..${PYTHONPATH:+:$PYTHONPATH} "$python" -m bench.harness.run \
  --out "$out/rows.tsv" ${einsums:+--einsums "$einsums"} \
  scoreboard steps sparse sm80_ f16_ train_ novel_ tenth_ shared_ even_ skewed_ ablation_ host_call model_ \
  sweep_softmax sweep_layernorm ${einsums:+tccg} sweep_matmul unseen_ first_result_attention >/dev/null
