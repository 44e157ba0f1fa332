#pragma once

/// Conversion from DLPack tensors. Needs DLPack's header, 0.6 or later.

#include "f8c/Error.h"
#include "f8c/TensorView.h"

#include <dlpack/dlpack.h>

#include <string>

namespace f8c {

/// Returns a view of the tensor's memory. Throws if f8c does not support its type or device.
inline TensorView viewOf(const DLTensor &tensor) {
  // The type codes of float8, which DLPack names only from version 1.1 on.
  constexpr int e4m3 = 10, e5m2 = 12;
  const auto is = [&](int code, int bits) {
    return tensor.dtype.code == code && tensor.dtype.bits == bits && tensor.dtype.lanes == 1;
  };
  TensorView view{static_cast<std::byte *>(tensor.data) + tensor.byte_offset};
  if (is(kDLFloat, 32) || is(kDLFloat, 16))
    view.dtype = is(kDLFloat, 32) ? DType::F32 : DType::F16;
  else if (is(kDLBfloat, 16))
    view.dtype = DType::BF16;
  else if (is(e4m3, 8) || is(e5m2, 8))
    view.dtype = is(e4m3, 8) ? DType::F8E4M3FN : DType::F8E5M2;
  else if (is(kDLInt, 32) || is(kDLInt, 64))
    view.dtype = is(kDLInt, 32) ? DType::I32 : DType::I64;
  else
    throw Error("expected a tensor of f32, f16, bf16, float8, i32 or i64, but got DLPack's type " +
                std::to_string(tensor.dtype.code) + " of " + std::to_string(tensor.dtype.bits) +
                " bits");

  if (tensor.device.device_type == kDLCUDA)
    view.device = {DeviceKind::Cuda, tensor.device.device_id};
  else if (tensor.device.device_type != kDLCPU && tensor.device.device_type != kDLCUDAHost)
    throw Error("expected a tensor on the CPU or a CUDA GPU, but got DLPack's device " +
                std::to_string(tensor.device.device_type));

  for (int axis = 0; axis < tensor.ndim; ++axis) {
    view.shape.append(tensor.shape[axis]);
    if (tensor.strides != nullptr)
      view.strides.append(tensor.strides[axis]);
  }
  return view;
}

} // namespace f8c
