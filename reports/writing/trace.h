// Writes trace.json, in Chrome's Trace Event Format, which Perfetto opens.
#pragma once

#include <iosfwd>
#include <string>
#include <vector>

namespace flopwatch::detail {

struct TraceSlice {
  std::string name;
  const char* category = "";
  double begin_ms = 0;
  double end_ms = 0;
  std::vector<std::pair<const char*, std::string>> args = {};
};

/// The format calls it a thread. Two slices must lie apart, or the later one inside the earlier.
struct TraceTrack {
  std::string name;
  std::vector<TraceSlice> slices = {};
};

/// The format calls it a process.
struct TracedStep {
  std::string name;
  std::vector<TraceTrack> tracks = {};
};

void write_trace_json(const std::vector<TracedStep>& steps, std::ostream& out);

}  // namespace flopwatch::detail
