// Where the user's program stands, as a front end sees it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace flopwatch::detail {

/// One position in a function. Each is made once and never freed, so its address stands for it.
struct Place {
  enum class Author : uint8_t { user, library, python, torch, flopwatch };

  std::string function;
  std::string qualified_name;
  std::string file;  ///< Without its folder.
  int line = 0;
  Author author = Author::user;
  bool is_wrapper = false;  ///< It only hands its arguments on, as a decorator's function does.
  bool is_entry = false;    ///< The function has done nothing yet.

  /// Otherwise it is part of the machinery below every program.
  bool is_of_program() const { return author <= Author::library; }
};

/// The calls that lead to some point, the outermost first.
using Chain = std::vector<const Place*>;

}  // namespace flopwatch::detail
