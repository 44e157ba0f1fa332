/// The GPU's entry point of each kernel, under the kernel's `name`. A thread does one item.
#pragma once

#include "examples/llama/kernels/AdamW.h"
#include "examples/llama/kernels/Attention.h"
#include "examples/llama/kernels/Embedding.h"

template <typename Kernel>
PORTABLE void run(const Kernel &kernel, Index items) {
  if (const Index item = Index(blockIdx.x) * blockDim.x + threadIdx.x; item < items)
    kernel(item);
}

extern "C" __global__ void attentionForward(AttentionForward k, Index items) { run(k, items); }
extern "C" __global__ void queryGradient(QueryGradient k, Index items) { run(k, items); }
extern "C" __global__ void keyValueGradient(KeyValueGradient k, Index items) { run(k, items); }
extern "C" __global__ void embed(Embed k, Index items) { run(k, items); }
extern "C" __global__ void embedGradient(EmbedGradient k, Index items) { run(k, items); }
extern "C" __global__ void zero(Zero k, Index items) { run(k, items); }
extern "C" __global__ void addLoss(AddLoss k, Index items) { run(k, items); }
extern "C" __global__ void planUpdate(PlanUpdate k, Index items) { run(k, items); }
extern "C" __global__ void adamW(AdamW k, Index items) { run(k, items); }
