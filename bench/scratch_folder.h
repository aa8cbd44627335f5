#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace flopwatch {

/// For benchmarks and tests. It does not exist at first, and is removed at the end.
class ScratchFolder {
 public:
  ScratchFolder() = default;
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string read(const std::string& name) const {
    std::ifstream file(path / name);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("flopwatch scratch " + std::to_string(getpid()));
};

}  // namespace flopwatch
