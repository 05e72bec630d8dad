// The driver table for real GPUs. libcuda is opened at run time, so building needs no CUDA toolkit.
#ifndef TESSEL_RUNTIME_CUDA_H
#define TESSEL_RUNTIME_CUDA_H

#include "runtime/driver.h"
#include "tessel/tensor.h"

// Needs a driver for CUDA 12.0 or later. The caller gets one reference.
tsl_status cuda_driver_open(Driver **driver, tsl_error *error);

#endif
