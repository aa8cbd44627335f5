// Both throw c10::ValueError with the cause.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <string>

namespace flopwatch::command {

c10::ScalarType dtype_named(const std::string& name);
/// Tries it out.
c10::Device usable_device(const std::string& name);

}  // namespace flopwatch::command
