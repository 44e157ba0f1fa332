#pragma once

#include <cuda.h>

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <vector>

namespace f8c::fake {

/// What a GPU does. It holds a copy of each argument, and refuses with a sticky error. An empty one
/// only marks a place in a stream.
using Work = std::function<void()>;

struct Node {
  Work work;
  /// Indices of earlier nodes.
  std::set<std::size_t> after;
};

/// A graph that is being recorded.
struct Capture {
  /// Refuses, and leaves the capture fit only to be ended.
  [[noreturn]] void violate(CUresult status, const std::string &reason);

  cuuint64_t id;
  CUstreamCaptureMode mode;
  std::thread::id thread;
  /// The one that it began on, then those that were forked from it. Empty once it has ended.
  std::vector<std::shared_ptr<CUstream_st>> streams;
  std::vector<Node> nodes = {};
  bool isViolated = false;
};

/// Where a stream or an event stands in a capture, if it is in one.
struct Frontier {
  explicit operator bool() const { return capture != nullptr; }
  void append(Work work);
  /// Makes `stream` wait for this place, and draws it into the capture.
  void joinBy(CUstream_st &stream) const;

  std::shared_ptr<Capture> capture;
  std::set<std::size_t> nodes;
};

/// For calls such as cuMemAlloc, which a replay would not repeat: refuses if a capture that is
/// under way forbids them to this thread.
void checkUnsafeCall();

} // namespace f8c::fake
