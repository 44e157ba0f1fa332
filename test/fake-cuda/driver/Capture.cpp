/// Stream capture, and the graphs that come of it.

#include "test/fake-cuda/driver/Settings.h"
#include "test/fake-cuda/driver/Stream.h"

#include <algorithm>

using namespace f8c::fake;

// NOLINTBEGIN(readability-identifier-naming): cuda.h names them.
struct CUgraph_st {
  std::vector<Node> nodes;
};
struct CUgraphExec_st {
  const Context &context;
  std::vector<Node> nodes;
  /// Launches of one graph never overlap.
  Moment lastLaunch = {};
};
// NOLINTEND(readability-identifier-naming)

namespace {

auto &underWay = *new std::vector<std::shared_ptr<Capture>>;
cuuint64_t captureCount = 0;
thread_local CUstreamCaptureMode threadMode = CU_STREAM_CAPTURE_MODE_GLOBAL;

bool isJoined(const Capture &capture) {
  std::set<std::size_t> reached = capture.streams.front()->captured.nodes;
  for (std::size_t i = capture.nodes.size(); i-- > 0;) {
    if (!reached.contains(i))
      return false;
    reached.insert(capture.nodes[i].after.begin(), capture.nodes[i].after.end());
  }
  return true;
}

/// Any order that the edges allow: each node comes some random time after those that it needs.
std::vector<const Node *> shuffled(const std::vector<Node> &nodes) {
  std::vector<std::uint64_t> times;
  std::vector<const Node *> order;
  for (const Node &node : nodes) {
    std::uint64_t time = 0;
    for (const std::size_t earlier : node.after)
      time = std::max(time, times[earlier]);
    times.push_back(time + 1 + chance()());
    order.push_back(&node);
  }
  std::ranges::sort(order, {}, [&](const Node *node) { return times[node - nodes.data()]; });
  return order;
}

} // namespace

void Capture::violate(CUresult status, const std::string &reason) {
  isViolated = true;
  throw Refusal(status, reason);
}

void Frontier::append(Work work) {
  require(!capture->isViolated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
          "an earlier error has spoilt the capture");
  if (!work)
    return;
  capture->nodes.push_back({std::move(work), nodes});
  nodes = {capture->nodes.size() - 1};
}

void Frontier::joinBy(Stream &stream) const {
  require(!capture->streams.empty(), CUDA_ERROR_INVALID_VALUE, "the event's capture has ended");
  if (stream.isLegacy())
    capture->violate(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream cannot be captured");
  if (!stream.captured) {
    stream.captured.capture = capture;
    capture->streams.push_back(stream.shared_from_this());
  }
  if (stream.captured.capture != capture)
    stream.captured.capture->violate(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures cannot join");
  stream.captured.nodes.insert(nodes.begin(), nodes.end());
}

void f8c::fake::checkUnsafeCall() {
  for (const std::shared_ptr<Capture> &capture : underWay) {
    const bool isForbidden =
        capture->thread == std::this_thread::get_id()
            ? std::max(capture->mode, threadMode) != CU_STREAM_CAPTURE_MODE_RELAXED
            : std::max(capture->mode, threadMode) == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (isForbidden)
      capture->violate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "it is not allowed during a capture");
  }
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return call(__func__, [&] { std::swap(*mode, threadMode); });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    Stream &stream = findStream(handle);
    require(!stream.isLegacy(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the legacy stream cannot be captured");
    require(!stream.captured, CUDA_ERROR_ILLEGAL_STATE, "the stream is already being captured");
    stream.captured.capture = underWay.emplace_back(std::make_shared<Capture>(
        Capture{++captureCount, mode, std::this_thread::get_id(), {stream.shared_from_this()}}));
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
  return call(__func__, [&] {
    *graph = nullptr;
    const Stream &stream = findStream(handle);
    const std::shared_ptr<Capture> capture = stream.captured.capture;
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    if (capture->streams.front().get() != &stream)
      capture->violate(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began on another stream");
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        capture->thread != std::this_thread::get_id())
      capture->violate(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");

    const bool wasJoined = isJoined(*capture);
    for (const std::shared_ptr<Stream> &member : std::exchange(capture->streams, {}))
      member->captured = {};
    std::erase(underWay, capture);
    require(!capture->isViolated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
            "an earlier error has spoilt the capture");
    require(wasJoined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a forked stream was not joined");
    *graph = Handles<CUgraph_st>::add(std::make_shared<CUgraph_st>(std::move(capture->nodes)));
  });
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                                CUgraph *graph, const CUgraphNode **nodes,
                                const CUgraphEdgeData **edges, std::size_t *count) {
  return call(__func__, [&] {
    require(!graph && !nodes && !edges && !count, CUDA_ERROR_NOT_SUPPORTED,
            "access to a graph that is being captured is not modelled");
    const Stream &stream = findStream(handle);
    // Asking spoils nothing.
    require(!stream.blockingCapture(), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
            "a blocking stream is being captured");
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream.captured)
      *status = stream.captured.capture->isViolated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                    : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id)
      *id = *status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? stream.captured.capture->id : chance()();
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, [&] { Handles<CUgraph_st>::remove(graph); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long) {
  return call(__func__, [&] {
    *executable = Handles<CUgraphExec_st>::add(std::make_shared<CUgraphExec_st>(
        currentContext(), Handles<CUgraph_st>::find(graph)->nodes));
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call(__func__, [&] { Handles<CUgraphExec_st>::remove(executable); });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream streamHandle) {
  return call(__func__, [&] {
    Stream &stream = findStream(streamHandle);
    CUgraphExec_st &graph = *Handles<CUgraphExec_st>::find(handle);
    require(&graph.context == &stream.context, CUDA_ERROR_INVALID_CONTEXT,
            "the graph belongs to another GPU");
    if (stream.captured)
      stream.captured.capture->violate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                       "the launch of a graph cannot be captured");
    stream.enqueue({}, {graph.lastLaunch});
    for (const Node *node : shuffled(graph.nodes))
      stream.enqueue(node->work);
    graph.lastLaunch = stream.end();
  });
}
