#include "tools/command/torch_commands.h"

#include <c10/util/Exception.h>

#include <iostream>

namespace flopwatch::command {
namespace {

template <auto kCommand, typename... Arguments>
void without_backtrace(Arguments... arguments) {
  try {
    kCommand(arguments...);
  } catch (const c10::Error& error) {
    throw std::runtime_error(error.what_without_backtrace());
  }
}

void print_doctor(const DoctorArguments& arguments) { doctor(arguments, std::cout); }

}  // namespace

const TorchCommands* flopwatch_torch_commands() {
  static constexpr TorchCommands kCommands{without_backtrace<bench>, without_backtrace<count>,
                                           without_backtrace<print_doctor>};
  return &kCommands;
}

}  // namespace flopwatch::command
