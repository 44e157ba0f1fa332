// Thread block clusters, for the sources that use them. An artifact's source may be compiled again
// for a GPU that has none, and is launched there with the same number of blocks.
#pragma once

namespace f8c {

#if __CUDA_ARCH__ >= 900
#define F8C_CLUSTER(blocks) __cluster_dims__(blocks, 1, 1)
constexpr bool hasClusters = true;
#else
#define F8C_CLUSTER(blocks)
constexpr bool hasClusters = false;
#endif

// Blocks that share a span, and take its tiles in turn. Without clusters, the first takes them all.
template <int Blocks>
struct Cluster {
  static constexpr unsigned launched = Blocks, working = hasClusters ? Blocks : 1;
};

} // namespace f8c
