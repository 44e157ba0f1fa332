// The runtime's own kernels, which no model shapes. Support.cpp launches them.
using namespace f8c;
using runtime::History;

F8C_DEVICE void appendAmax(History &history) {
  unsigned *ring = reinterpret_cast<unsigned *>(&history + 1);
  const unsigned amax = history.record;
  const unsigned oldest = (history.newest + history.length - 1) % history.length;

  unsigned past = amax;
  for (unsigned i = threadIdx.x; i < history.length && !history.mostRecent; i += blockThreads)
    past = larger(past, i == oldest ? 0 : ring[i]);
  past = blockMax(past); // Its barriers also keep the writes below behind every read above.
  if (threadIdx.x != 0)
    return;
  history.record = History::nothing;
  if (amax < History::infinity) {
    ring[oldest] = amax;
    history.newest = oldest;
    history.past = past;
  }
}

// A block takes one history at a time.
extern "C" __global__ void f8c_append_amaxes(const runtime::HistoryTable *table) {
  for (unsigned i = blockIdx.x; i < table->count; i += gridDim.x)
    if (History *history = reinterpret_cast<History *const *>(table + 1)[i])
      appendAmax(*history);
}

#define F8C_EACH_ELEMENT(i, count)                                                                 \
  for (Index i = Index(blockIdx.x) * blockThreads + threadIdx.x; i < (count);                      \
       i += Index(gridDim.x) * blockThreads)

template <typename T>
F8C_DEVICE void finishGemm(T *result, const float *product, const T *bias, Index rows,
                           Index columns, Index stride, int accumulate) {
  F8C_EACH_ELEMENT(i, rows * columns) {
    const float value = product[i / columns * stride + i % columns];
    storeRounded(result[i], bias ? value + toFloat(bias[i % columns]) : value, accumulate);
  }
}

// Takes a padded f32 product to its result. `type` is an f8c::DType.
extern "C" __global__ void f8c_finish_gemm(void *result, const float *product, const void *bias,
                                           Index rows, Index columns, Index stride, int accumulate,
                                           int type) {
  if (type == 0)
    finishGemm((F32 *)result, product, (const F32 *)bias, rows, columns, stride, accumulate);
  else if (type == 1)
    finishGemm((F16 *)result, product, (const F16 *)bias, rows, columns, stride, accumulate);
  else
    finishGemm((BF16 *)result, product, (const BF16 *)bias, rows, columns, stride, accumulate);
}

// Innermost first, with sizes of one past the rank. Strides are in bytes.
struct CopyAxes {
  struct {
    Index size, toStride, fromStride;
  } at[8];
};

extern "C" __global__ void f8c_copy(char *to, const char *from, CopyAxes axes, Index count,
                                    int elementBytes) {
  F8C_EACH_ELEMENT(i, count) {
    char *out = to;
    const char *in = from;
    Index rest = i;
#pragma unroll
    for (int axis = 0; axis < 8; ++axis) {
      if (rest == 0)
        break;
      out += rest % axes.at[axis].size * axes.at[axis].toStride;
      in += rest % axes.at[axis].size * axes.at[axis].fromStride;
      rest /= axes.at[axis].size;
    }
    if (elementBytes == 4)
      *(unsigned *)out = *(const unsigned *)in;
    else if (elementBytes == 2)
      *(unsigned short *)out = *(const unsigned short *)in;
    else
      *out = *in;
  }
}
