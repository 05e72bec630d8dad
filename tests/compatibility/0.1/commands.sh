#!/bin/sh
# Uses tslc, which $TSLC names, and the stored schedules and IR. It writes into the current folder.
set -eu
attend="ops.tsl --op attend -D D=64 --arch sm_90a --typical N=32768"
small="--device sim --size M=3 --size N=300 --seed 1 --verify"

"$TSLC" check ops.tsl -I .
# shellcheck disable=SC2086
{
  "$TSLC" run $attend --typical M=32768 --schedule prefill.schedule $small --out O=o.npy
  "$TSLC" run $attend --typical M=1 --schedule decode.schedule $small --in Q=o.npy --out O=o.safetensors:o
  "$TSLC" run $attend --typical M=32768 --schedule partial.schedule $small --disable tma --no-cache
  "$TSLC" run attend.tir $small --precision exact --deterministic
  "$TSLC" compile $attend --emit schedule -o new.schedule
  "$TSLC" explain $attend --json >explanation.json
} >/dev/null
