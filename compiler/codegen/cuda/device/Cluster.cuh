/// Support for thread block clusters. An artifact's source may be recompiled for a GPU without
/// clusters, and is then launched with the same number of blocks.
#pragma once

namespace f8c {

#if __CUDA_ARCH__ >= 900
#define F8C_CLUSTER(blocks) __cluster_dims__(blocks, 1, 1)
constexpr bool hasClusters = true;
#else
#define F8C_CLUSTER(blocks)
constexpr bool hasClusters = false;
#endif

/// The blocks that share a span, and take its tiles in turn. On a GPU without clusters, the first
/// block takes all of the tiles.
template <int Blocks>
struct Cluster {
  static constexpr unsigned launched = Blocks, working = hasClusters ? Blocks : 1;
};

} // namespace f8c
