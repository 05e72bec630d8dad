// The driver table for real GPUs. libcuda is opened at run time, so building needs no CUDA toolkit.
#ifndef TESSEL_RUNTIME_CUDA_H
#define TESSEL_RUNTIME_CUDA_H

#include "runtime/driver.h"
#include "tessel/tensor.h"

// Needs a driver for CUDA 12.0 or later. The caller gets one reference. TSL_ERROR_NO_DEVICE means that there
// is no GPU, and any other failure that there may be one that cannot be used.
tsl_status cuda_driver_open(Driver **driver, tsl_error *error);

#endif
