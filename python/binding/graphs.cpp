#include "python/binding/graphs.h"

#include <ATen/SequenceNumber.h>
#include <pybind11/stl.h>

#include "flopwatch/counted_graph.h"
#include "hooks/face.h"
#include "profiler/marking/flow.h"
#include "python/binding/boundaries.h"
#include "python/binding/conversions.h"
#include "python/binding/named_call.h"

namespace flopwatch::python {
namespace {

using detail::GraphCall;
using detail::Settings;
using PlaceTuples = std::vector<std::pair<std::optional<size_t>, int64_t>>;

std::vector<GraphCall::Place> places_from(const PlaceTuples& tuples) {
  std::vector<GraphCall::Place> places;
  places.reserve(tuples.size());
  for (const auto& [parent, calls] : tuples) places.push_back({parent, calls});
  return places;
}

std::shared_ptr<GraphCall> replayed_call(const PlaceTuples& places, bool may_recompute,
                                         const py::function& replay) {
  return std::make_shared<GraphCall>(
      places_from(places), may_recompute,
      [replay](const Settings& settings, const detail::Gradients& gradients) {
        return call_user([&] {
                 return replay(settings, gradients.reached_outputs, gradients.unwanted_inputs);
               })
            .cast<detail::Replay>();
      });
}

std::shared_ptr<GraphCall> observed_call(const PlaceTuples& places, const py::str& obstacle) {
  const auto call = std::make_shared<GraphCall>(places_from(places), false, nullptr);
  call->give_up(text_from(obstacle));
  return call;
}

std::vector<const at::Tensor*> tensors_by_position(py::handle sequence) {
  std::vector<const at::Tensor*> tensors;
  if (!PyTuple_Check(sequence.ptr()) && !PyList_Check(sequence.ptr())) return tensors;
  tensors.resize(PySequence_Fast_GET_SIZE(sequence.ptr()));
  for (size_t i = 0; i < tensors.size(); ++i) {
    tensors[i] = tensor_from(PySequence_Fast_GET_ITEM(sequence.ptr(), i));
  }
  return tensors;
}

// `list_masks(args)` gives the parts of each block mask by name. Empty unless all can be read.
std::vector<std::shared_ptr<const detail::Reading>> read_masks(py::handle list_masks,
                                                               const py::tuple& args) {
  const Settings settings = detail::open_settings();
  std::vector<std::shared_ptr<const detail::Reading>> masks;
  if (list_masks.is_none() ||
      (settings.masking != detail::Masking::mask && !settings.samples_masks))
    return masks;
  try {
    for (const py::handle mask : call_user([&] { return list_masks(args); })) {
      const NamedCall parts("", py::reinterpret_borrow<py::dict>(mask));
      masks.push_back(
          detail::Reading::of(detail::kept_by_tiles(parts.with(settings.masking)).source));
      if (!masks.back()) return {};
    }
  } catch (const std::exception&) {
    return {};  // Their attention is then listed as uncounted.
  }
  return masks;
}

// `modules` has a weak reference or None for each place.
py::object run_graph(const std::shared_ptr<GraphCall>& call, const py::list& modules,
                     py::handle list_masks, py::handle compiled, const py::tuple& args) {
  detail::OwnTime own_time;
  std::vector<const void*> keys(call->places().size());
  for (size_t i = 0; i < std::min(keys.size(), modules.size()); ++i) {
    const py::handle module = target_of(PyList_GET_ITEM(modules.ptr(), i));
    keys[i] = module.is_none() ? nullptr : module.ptr();
    if (keys[i]) note_call_in_graph();
    // Its rule needs the arguments of a call, which the graph does not have.
    if (keys[i] && call->places()[i].calls > 0 && has_rule(module)) {
      detail::recorder::note_uncounted(Py_TYPE(module.ptr())->tp_name);
    }
  }
  const bool is_followed = detail::flow::is_on() && !is_in_model_call();
  const uint64_t first_node = at::sequence_number::peek();
  detail::GraphScope scope(call, keys, read_masks(list_masks, args));
  auto result = py::reinterpret_steal<py::object>(
      own_time.without([&] { return PyObject_Call(compiled.ptr(), args.ptr(), nullptr); }));
  if (!result) throw py::error_already_set();
  scope.finish(tensors_by_position(args), tensors_by_position(result));
  if (is_followed && std::ranges::any_of(keys, std::identity())) {
    detail::flow::note_call(tensors_in({args}), tensors_in({result}), first_node);
  } else if (is_followed) {
    detail::flow::note_hidden_work(tensors_in({args}), tensors_in({result}));
  }
  return result;
}

}  // namespace

void bind_graphs(py::module_& module) {
  const py::class_<Settings> settings_class(module, "Settings");
  const py::class_<detail::Replay> replay_class(module, "Replay");
  py::class_<GraphCall, std::shared_ptr<GraphCall>>(module, "GraphCall")
      .def(py::init(&replayed_call))
      .def(py::init(&observed_call))
      .def("share_orders_of", &GraphCall::share_orders_of);
  module.def("run_graph", run_graph);
  module.def("count_replay", [](py::handle places, const Settings& settings,
                                const py::function& forward, const py::function& backward) {
    return detail::count_replay(
        spec_from(places), settings, [&] { forward(); }, [&] { backward(); });
  });
  module.def("is_under_transform", [](const py::tuple& args) {
    return detail::is_under_transform(tensors_by_position(args));
  });
  module.def("is_countable", [] { return detail::is_countable(); });
  module.def("note_uncounted", [](const std::string& op) { detail::recorder::note_uncounted(op); });

  py::class_<detail::CapturedWork>(module, "CapturedWork")
      .def(py::init<>())
      .def("begin", &detail::CapturedWork::begin)
      .def("end", &detail::CapturedWork::end)
      .def("replay", [](const detail::CapturedWork& work, const py::function& launch) {
        work.replay([&] { launch(); });
      });

  struct Compiling {
    std::optional<detail::CompileScope> scope;
  };
  py::class_<Compiling>(module, "CompileScope")
      .def(py::init<>())
      .def("__enter__", [](Compiling& compiling) { compiling.scope.emplace(); })
      .def("__exit__", [](Compiling& compiling, const py::args&) { compiling.scope.reset(); });
}

}  // namespace flopwatch::python
