// CUPTI's records as bytes. The offsets are written out here, apart from the library's own.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

namespace flopwatch::sim {

// Kinds of record.
inline constexpr uint32_t kCopy = 1, kFill = 2, kSerialKernel = 3, kDriver = 4, kRuntime = 5;
inline constexpr uint32_t kKernel = 10, kOverhead = 17, kPeerCopy = 22, kCorrelation = 39;

inline size_t record_size(uint32_t kind, uint32_t version) {
  switch (kind) {
    case kKernel:
      if (version < 130000) return 208;
      return version < 130200 ? 216 : 224;
    case kCopy:
      return version < 28 ? 88 : 96;
    case kFill:
      return 88;
    case kPeerCopy:
      return 96;
    case kCorrelation:
      return 24;
    default:
      return 40;
  }
}

struct RecordBytes {
  explicit RecordBytes(uint32_t record_kind) : kind(record_kind) { put(0, kind); }

  template <typename T>
  RecordBytes& put(size_t offset, T value) {
    std::memcpy(&bytes[offset], static_cast<const void*>(&value), sizeof(T));
    return *this;
  }

  uint32_t kind;
  std::array<uint8_t, 224> bytes{};
};

struct WorkFields {
  uint32_t kind;
  int64_t start, end;
  uint32_t device, stream, correlation, graph;
  const char* name;
};

inline RecordBytes work_record(const WorkFields& work) {
  RecordBytes record(work.kind);
  record.put(16, work.start).put(24, work.end);
  if (work.kind == kKernel) {
    record.put(40, work.device).put(48, work.stream).put(92, work.correlation);
    return record.put(104, work.name).put(156, work.graph);
  }
  const bool is_peer = work.kind == kPeerCopy;
  record.put(32, work.device).put(40, work.stream).put(is_peer ? 60 : 44, work.correlation);
  return record.put(is_peer ? 80 : 72, work.graph);
}

struct CallFields {
  uint32_t kind, function;
  int64_t start, end;
  uint32_t thread, correlation, result;
};

inline RecordBytes call_record(const CallFields& call) {
  RecordBytes record(call.kind);
  record.put(4, call.function).put(8, call.start).put(16, call.end).put(28, call.thread);
  return record.put(32, call.correlation).put(36, call.result);
}

inline RecordBytes correlation_record(uint32_t id_kind, uint64_t id, uint32_t correlation) {
  return RecordBytes(kCorrelation).put(4, id_kind).put(8, id).put(16, correlation);
}

}  // namespace flopwatch::sim
