#!/bin/sh
# Builds and runs host_cost.c on the GPU. Arguments go to `tslc build`, such as --cubin.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"${TSLC:-$here/../../build/tslc}" build "$here/host_cost.tsl" -I "$here/../../examples" --name cost -o "$work" "$@"
${CC:-cc} -O2 -I "$work" "$here/host_cost.c" "$work/cost.c" -o "$work/host_cost" -ldl -lpthread -lm
# Without the driver's own cache, the first call shows what a new machine would see.
CUDA_CACHE_DISABLE=1 "$work/host_cost"
