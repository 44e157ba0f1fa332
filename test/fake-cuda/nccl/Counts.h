#pragma once

/// For tests of what a step sends. `name` is "ncclAllGather", "ncclReduceScatter" or
/// "ncclAllReduce". Calls on `ncclChar`, which is how ranks compare themselves, do not count.

/// How often this process has called it.
extern "C" long fakeNcclCalls(const char *name);
/// The sum over those calls of the count times the size of an element.
extern "C" long fakeNcclBytes(const char *name);
/// How many groups of collectives it has launched on non-blocking communicators. The real library
/// starts a thread for each.
extern "C" long fakeNcclAsynchronousLaunches();
