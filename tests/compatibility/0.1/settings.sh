#!/bin/sh
# Runs a stored schedule that names every setting, with the tslc that $TSLC names.
set -eu
"$TSLC" run ops.tsl --op product --arch sm_90a --typical M=4096 --typical N=4096 --typical K=4096 \
  --schedule product.schedule --device sim --size M=130 --size N=392 --size K=72 --verify >/dev/null
