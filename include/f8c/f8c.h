#pragma once

/// The whole public API but `f8c/DLPack.h` and `f8c/Mpi.h`. A program that links only
/// `f8c::runtime` may use all of it but `f8c/Compiler.h` and `f8c/ModelBuilder.h`.

#include "f8c/Compiler.h"
#include "f8c/CudaModule.h"
#include "f8c/Error.h"
#include "f8c/Function.h"
#include "f8c/Graph.h"
#include "f8c/Layer.h"
#include "f8c/ModelBuilder.h"
#include "f8c/Safetensors.h"
#include "f8c/Tensor.h"
#include "f8c/WeightCaster.h"
