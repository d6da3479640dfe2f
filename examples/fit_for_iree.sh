#!/bin/sh
# Runs attention under IREE on a CPU, before and after hbmfit rewrites it, and compares the results.
# It needs `pip install iree-base-compiler iree-base-runtime`, and writes to the current folder.
set -eu
source=$(dirname "$0")/attention.mlir

hbmfit fit "$source" --framework iree --memory 64MiB -o fitted.mlir

python3 -c "
import numpy as np
for name, array in zip('qkv', np.random.default_rng(0).normal(size=(3, 8, 2048, 64))):
    np.save(name, array.astype('float32'))"

run() {
  iree-compile "$1" --iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu \
    --iree-llvmcpu-target-cpu=generic -o attention.vmfb
  iree-run-module --module=attention.vmfb --device=local-sync --print_statistics=true \
    --input=@q.npy --input=@k.npy --input=@v.npy --output="@$2" >run.log 2>&1 ||
    { cat run.log >&2; exit 1; }
  grep DEVICE_LOCAL run.log
}
run "$source" before.npy
run fitted.mlir after.npy

python3 -c "
import numpy as np
np.testing.assert_allclose(np.load('after.npy'), np.load('before.npy'), atol=1e-6)
print('The results are equal.')"
