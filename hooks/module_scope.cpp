#include "flopwatch/module_scope.h"

#include "hooks/coverage/packages.h"
#include "hooks/modules/libtorch_modules.h"
#include "hooks/recorder.h"

namespace flopwatch {

namespace recorder = detail::recorder;

ModuleScope::ModuleScope(const torch::nn::Module& module) noexcept
    : token_(recorder::enter_module(&module).token) {}

ModuleScope::ModuleScope(const torch::jit::Module& module) noexcept
    : token_(recorder::enter_module(detail::key_of(module)).token) {}

ModuleScope::ModuleScope(std::string_view region) noexcept : token_(detail::enter_named(region)) {}

ModuleScope::~ModuleScope() { detail::exit_any(token_); }

}  // namespace flopwatch
