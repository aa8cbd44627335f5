#pragma once

#include <stdexcept>
#include <string>

#include "profiler/cupti/abi.h"

namespace flopwatch::detail::cupti {

/// Says why CUPTI cannot be used.
class Unavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The functions of libcupti.
struct Library {
  /// Takes the copy that torch has loaded, since a second one would collide with it, unless
  /// FLOPWATCH_CUPTI names a file. Throws Unavailable.
  Library();

  /// Throws Unavailable, naming `call`, unless `result` is a success.
  void check(abi::Result result, const char* call) const;

  uint32_t version = 0;

  abi::Result (*get_result_string)(abi::Result, const char**) = nullptr;
  abi::Result (*get_callback_name)(uint32_t domain, uint32_t function, const char**) = nullptr;
  abi::Result (*get_timestamp)(uint64_t*) = nullptr;
  abi::Result (*subscribe)(void** handle, abi::Subscriber*, void* data) = nullptr;
  abi::Result (*unsubscribe)(void* handle) = nullptr;
  abi::Result (*set_attribute)(uint32_t attribute, size_t* size, void* value) = nullptr;
  abi::Result (*register_callbacks)(abi::RequestBuffer*, abi::CompleteBuffer*) = nullptr;
  abi::Result (*enable)(uint32_t kind) = nullptr;
  abi::Result (*disable)(uint32_t kind) = nullptr;
  abi::Result (*enable_driver_function)(uint32_t function, uint8_t enable) = nullptr;
  abi::Result (*enable_runtime_function)(uint32_t function, uint8_t enable) = nullptr;
  abi::Result (*push_id)(uint32_t kind, uint64_t id) = nullptr;
  abi::Result (*pop_id)(uint32_t kind, uint64_t* id) = nullptr;
  abi::Result (*flush_all)(uint32_t flags) = nullptr;
  abi::Result (*get_next_record)(uint8_t* buffer, size_t used, uint8_t** record) = nullptr;
  abi::Result (*get_dropped)(void* context, uint32_t stream, size_t* count) = nullptr;
};

}  // namespace flopwatch::detail::cupti
