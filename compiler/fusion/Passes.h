#pragma once

/// compiler/fusion/ groups everything between the GEMMs into kernels. Each op rounds as it would
/// alone, so the results are bit-identical however the ops are grouped.
///
/// No rule matches a pattern of ops. A kernel is defined by its *roots*: the ops whose results must
/// reach memory, such as a cast or a reduction across rows. It computes the roots' *backward slice*
/// in registers, back to the values that it loads. The pass has three stages:
///
///   Partition.h         Puts the roots into groups, one for each kernel.
///   Materialization.h   Decides whether a map that several groups need is stored or recomputed.
///   Outline.h           Lowers each group to a `kernel.func`, which a `step.launch` then calls.
///
/// For example, take a linear layer with dynamic scaling whose input is `relu(h)`, in bf16:
///
///   %a  = step.map "relu"(%h)
///   %m  = step.amax %a                      root 1
///   %s  = step.scale 448.0 over %m
///   %q  = step.cast %a by %s                root 2, for the forward GEMM
///   %qt = step.cast transposed %a by %s     root 3, for the weight's gradient
///
/// Partitioning visits the roots in order. Each has the slice {relu}, which loads %h. Root 1 starts
/// a group. Root 2 shares %h with that group but needs its finished amax, so it starts a second
/// group. Root 3 cannot join the first for the same reason, and joins the second. The scale is no
/// root: the kernel that casts computes it from %m.
///
/// Both groups now compute the relu. Storing %a would cost the first 2 bytes an element and save
/// the second nothing, since it would load %a in place of %h. So the relu is recomputed:
///
///   kernel relu_amax:  loads %h,      writes %m
///   kernel relu_cast:  loads %h, %m,  writes %q, %qt
///
/// If %a were instead the sum of three bf16 matrices, the second kernel would load 2 bytes in place
/// of 6. That saves more than the store costs, so the first kernel would also store %a.
/// test/compiler/fusion/worked-example.mlir checks both cases.

#include "dialects/Kernel/Kernel.h"
#include "dialects/Step/Step.h"

namespace f8c::compiler {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "compiler/fusion/Passes.h.inc"

} // namespace f8c::compiler
