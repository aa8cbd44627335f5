#pragma once

#include <pybind11/pybind11.h>

#include "hooks/face.h"

namespace flopwatch::python {

/// A call that is no dispatcher op, in the form that the rules of ops read.
struct NamedCall {
  /// `arguments` has tensors, numbers, booleans and None by name.
  NamedCall(const std::string& op, const pybind11::dict& arguments);

  detail::OpCall with(detail::Masking masking) const { return {schema, inputs, masking}; }

  c10::FunctionSchema schema;
  std::vector<c10::IValue> inputs;
};

}  // namespace flopwatch::python
