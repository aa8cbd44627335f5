#include "python/binding/function_calls.h"

#include <set>

#include "hooks/face.h"
#include "python/binding/conversions.h"
#include "python/binding/named_call.h"

namespace flopwatch::python {
namespace {

// Python's lock guards these. They are never released.
PyObject* find_rule_of_frame = nullptr;
const char* lasting_name(const py::str& name) {
  static auto* names = new std::set<std::string>;
  return names->insert(text_from(name)).first->c_str();
}

std::vector<c10::IValue> values_in(py::handle object) {
  const std::vector<at::Tensor> tensors = tensors_in({object});
  return {tensors.begin(), tensors.end()};
}

// `counted` is a Work, an `_entries.Op`, or None.
detail::Product product_from(const py::object& counted) {
  if (counted.is_none()) throw detail::NoCount();
  if (!py::hasattr(counted, "arguments")) return {work_from(counted)};
  const NamedCall call(counted.attr("name").cast<std::string>(), counted.attr("arguments"));
  const detail::Rule* rule = detail::find_rule(call.schema.name());
  TORCH_CHECK(rule && rule->count, "there is no rule for ", call.schema.name());
  detail::Product product = rule->count(call.with(detail::open_settings().masking)).front();
  detail::sample_mask(call.schema, *rule, call.inputs, product);
  product.operands.clear();
  return product;
}

void finish(detail::RuledCall& call, py::handle count, py::handle result) {
  call.finish([&] { return product_from(call_user([&] { return count(result); })); }, {});
}

void note_written_by_kernel(py::handle arguments) {
  if (!detail::Provenance::is_watching() && !detail::Reading::are_any_kept()) return;
  const std::vector<at::Tensor> tensors = tensors_in({arguments});
  detail::Provenance::vouch_for(tensors);
  detail::Reading::forget(tensors);
}

// A Triton kernel stands only for what it writes, but a function may do anything in its name.
py::object run_ruled(const py::str& name, py::handle inputs, bool is_kernel,
                     const py::function& run, const py::function& count) {
  const std::vector<c10::IValue> values = values_in(inputs);
  if (!detail::is_countable(values)) return run();
  detail::RuledCall call(lasting_name(name), values);
  py::object result = run();
  finish(call, count, result);
  if (is_kernel) {
    note_written_by_kernel(inputs);
  } else {
    detail::ThreadState::as_it_is().vouch();
  }
  return result;
}

struct RuledFrame {
  RuledFrame(PyFrameObject* running, const char* name, Values inputs, py::object rule)
      : frame(py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(running))),
        count(std::move(rule)),
        call(name, inputs) {}

  py::object frame;
  py::object count;
  detail::RuledCall call;
};

// What runs inside such a call is hidden, so a thread has one at most. It is a plain pointer, as
// its owner must not be destroyed at the thread's end, without Python's lock.
constinit thread_local RuledFrame* ruled_frame = nullptr;

std::unique_ptr<RuledFrame> take_ruled_frame() {
  return std::unique_ptr<RuledFrame>(std::exchange(ruled_frame, nullptr));
}

}  // namespace

void begin_ruled_frame(PyFrameObject* frame) {
  forget_ended_frames();
  if (!find_rule_of_frame || !detail::is_countable()) return;
  try {
    const py::object found = call_user([&] {
      return py::handle(find_rule_of_frame)(py::handle(reinterpret_cast<PyObject*>(frame)));
    });
    if (found.is_none()) return;
    const py::tuple call = found;
    const std::vector<c10::IValue> inputs = values_in(call[1]);
    if (detail::is_countable(inputs))
      ruled_frame = new RuledFrame(frame, lasting_name(call[0]), inputs, call[2]);
  } catch (...) {
    detail::note_failed_rule("a Python function");
  }
}

void end_ruled_frame(py::handle result) {
  if (!ruled_frame || ruled_frame->frame.ptr() != reinterpret_cast<PyObject*>(PyEval_GetFrame()))
    return;
  const std::unique_ptr<RuledFrame> ended = take_ruled_frame();
  if (!result) return;
  finish(ended->call, ended->count, result);
  detail::ThreadState::as_it_is().vouch();
}

void forget_ended_frames() {
  if (!ruled_frame) return;
  auto frame = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame && !frame.is(ruled_frame->frame)) {
    frame = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(
        PyFrame_GetBack(reinterpret_cast<PyFrameObject*>(frame.ptr()))));
  }
  if (!frame) take_ruled_frame();
}

void bind_function_calls(py::module_& module) {
  module.def("run_ruled", run_ruled);
  module.def("note_new_rule", detail::note_new_rule);
  module.def("rules_version", detail::rules_version);
  module.def("find_rules_of_frames_with",
             [](py::function find) { Py_XSETREF(find_rule_of_frame, find.release().ptr()); });
  // An op around a kernel that does not multiply is accounted for, as a fused norm is.
  module.def("note_plain_kernel", [](const py::args& arguments) {
    detail::ThreadState::as_it_is().account();
    note_written_by_kernel(arguments);
  });
}

}  // namespace flopwatch::python
