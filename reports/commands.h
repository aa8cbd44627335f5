// `flopwatch report` and `flopwatch diff`, for the C++ command and the Python one alike. They write
// to stdout and stderr, and throw std::exception for bad input.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace flopwatch::detail {

/// `format` is "text", "json", "csv" or "html".
void print_report(const std::filesystem::path& path, const std::string& format);

/// Returns whether a step has become slower by more than `fail_above` percent, beyond the noise.
bool print_diff(const std::filesystem::path& before, const std::filesystem::path& after,
                std::optional<double> fail_above);

}  // namespace flopwatch::detail
