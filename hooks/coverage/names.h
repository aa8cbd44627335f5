// What the name of an op or an autograd Function tells of whether it multiplies matrices.
#pragma once

#include <string_view>

namespace flopwatch::detail {

/// Whether it has a word such as "linear", "conv" or "attention". A namespace is left out.
bool names_a_product(std::string_view name);

/// Whether it casts, normalises, activates or moves tensors, and names no product.
bool is_harmless(std::string_view name);

/// Whether an op without a rule might run products that flopwatch cannot see.
bool may_hide_products(std::string_view op);

}  // namespace flopwatch::detail
