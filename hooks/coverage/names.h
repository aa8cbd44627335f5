#pragma once

#include <string_view>

namespace flopwatch::detail {

/// Whether the name of a library's op or autograd Function says that it multiplies no matrices: it
/// casts, normalises, activates or moves tensors, and names no product.
bool is_harmless(std::string_view name);

}  // namespace flopwatch::detail
