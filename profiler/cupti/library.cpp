#include "profiler/cupti/library.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>

#include <cstdlib>

#include "hooks/face.h"

namespace flopwatch::detail::cupti {
namespace {

void* open_library() {
  // Without a driver, some versions crash in any call at all.
  if (!loaded_library("libcuda.so.1")) {
    throw Unavailable("NVIDIA's driver, libcuda.so.1, is not loaded");
  }
  if (const char* path = std::getenv("FLOPWATCH_CUPTI"); path && *path != '\0') {
    if (void* library = dlopen(path, RTLD_NOW)) return library;
    throw Unavailable(absl::StrCat("FLOPWATCH_CUPTI cannot be loaded: ", dlerror()));
  }
  for (const char* soname : {"libcupti.so.13", "libcupti.so.12"}) {
    if (void* library = loaded_library(soname)) return library;
  }
  throw Unavailable("this torch loads no libcupti; name one in FLOPWATCH_CUPTI");
}

template <typename Function>
void bind(void* library, const char* name, Function*& function) {
  function = find_function<Function>(library, name);
  if (!function) throw Unavailable(absl::StrCat("libcupti has no ", name));
}

}  // namespace

Library::Library() {
  void* const library = open_library();
  abi::Result (*get_version)(uint32_t*) = nullptr;
  bind(library, "cuptiGetVersion", get_version);
  bind(library, "cuptiGetResultString", get_result_string);
  check(get_version(&version), "cuptiGetVersion");
  // 24 is CUPTI 12.6, and 28 is 12.9. From 13.0 on the number spells out the release.
  if ((version < 24 || version > 28) && version / 10'000 != 13) {
    throw Unavailable(
        absl::StrCat("libcupti has API version ", version, ", and flopwatch knows 12.6 to 13.x"));
  }
  // NVIDIA's notes on the release after it list both faults.
  if (version == 130'000) {
    throw Unavailable(
        "libcupti 13.0 may crash or hang before its Update 1; name a newer one in FLOPWATCH_CUPTI");
  }
  bind(library, "cuptiGetCallbackName", get_callback_name);
  bind(library, "cuptiGetTimestamp", get_timestamp);
  bind(library, "cuptiSubscribe", subscribe);
  bind(library, "cuptiUnsubscribe", unsubscribe);
  bind(library, "cuptiActivitySetAttribute", set_attribute);
  bind(library, "cuptiActivityRegisterCallbacks", register_callbacks);
  bind(library, "cuptiActivityEnable", enable);
  bind(library, "cuptiActivityDisable", disable);
  bind(library, "cuptiActivityEnableDriverApi", enable_driver_function);
  bind(library, "cuptiActivityEnableRuntimeApi", enable_runtime_function);
  bind(library, "cuptiActivityPushExternalCorrelationId", push_id);
  bind(library, "cuptiActivityPopExternalCorrelationId", pop_id);
  bind(library, "cuptiActivityFlushAll", flush_all);
  bind(library, "cuptiActivityGetNextRecord", get_next_record);
  bind(library, "cuptiActivityGetNumDroppedRecords", get_dropped);
}

void Library::check(abi::Result result, const char* call) const {
  if (result == abi::kSuccess) return;
  const char* name = nullptr;
  if (get_result_string(result, &name) != abi::kSuccess || !name) name = "an error";
  throw Unavailable(absl::StrCat(call, " returned ", name, " (", result, ")"));
}

}  // namespace flopwatch::detail::cupti
