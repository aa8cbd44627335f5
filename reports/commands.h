// The subcommands that the C++ command and the Python one share. Each builds its parser from this
// table, so an argument is declared, checked and used in one place.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace flopwatch::detail {

struct Argument {
  std::string name;        ///< "DIR" for a positional argument, or "--format" for an option.
  std::string value_name;  ///< Of an option's value. Empty for a switch, which takes none.
  std::string help;
};

/// The text of each argument that was given, by its name. That of a switch is empty.
using GivenArguments = std::map<std::string, std::string>;

struct Subcommand {
  std::string name;
  std::string help;
  std::vector<Argument> arguments;
  /// Writes to stdout and stderr, returns the exit status, and throws std::exception for bad input.
  /// It is null for `doctor`, which needs torch, and which each command therefore loads by itself.
  int (*run)(const GivenArguments& given);
};

const std::vector<Subcommand>& shared_subcommands();

/// Returns whether the same work has become slower by more than `fail_above` percent, beyond the
/// noise.
bool print_diff(const std::filesystem::path& before, const std::filesystem::path& after,
                std::optional<double> fail_above, bool as_json = false);

}  // namespace flopwatch::detail
