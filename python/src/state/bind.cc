#include "python/src/state/bind.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "python/src/state/effects.h"
#include "python/src/state/guard.h"
#include "python/src/state/observer.h"
#include "python/src/state/snapshot.h"

namespace sirocco::python {
namespace {

template <typename T>
struct Collected {
  static int Traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    return nb::inst_ready(self) ? nb::inst_ptr<T>(self)->Visit(visit, arg) : 0;
  }
  static int Clear(PyObject* self) {
    if (nb::inst_ready(self)) nb::inst_ptr<T>(self)->Clear();
    return 0;
  }
  static inline const PyType_Slot kSlots[] = {
      {Py_tp_traverse, reinterpret_cast<void*>(Traverse)},
      {Py_tp_clear, reinterpret_cast<void*>(Clear)},
      {0, nullptr}};
};

// It outlives its call, and a module's globals may lead back to it.
struct SharedUses {
  int Visit(visitproc visit, void* arg) const {
    for (const Lookup& lookup : uses->lookups) Py_VISIT(lookup.dict.ptr());
    return 0;
  }
  void Clear() const { std::exchange(uses->lookups, {}); }

  std::shared_ptr<Uses> uses = std::make_shared<Uses>();
};

void BindRules(nb::module_& module) {
  nb::enum_<Kind>(module, "Kind")
      .value("VALUE", Kind::kValue)
      .value("FIXED", Kind::kFixed)
      .value("OPAQUE", Kind::kOpaque)
      .value("PLAIN", Kind::kPlain)
      .value("NAMESPACE", Kind::kNamespace)
      .value("DICT", Kind::kDict)
      .value("ORDERED_DICT", Kind::kOrderedDict)
      .value("LIST", Kind::kList)
      .value("SET", Kind::kSet)
      .value("FUNCTION", Kind::kFunction)
      .value("TENSOR", Kind::kTensor)
      .value("THREAD_LOCAL", Kind::kThreadLocal)
      .value("WEAK_REFERENCE", Kind::kWeakReference)
      .value("TUPLE", Kind::kTuple)
      .value("RECORD", Kind::kRecord)
      .value("FROZEN_SET", Kind::kFrozenSet)
      .value("WRAPPER", Kind::kWrapper)
      .value("VIEW", Kind::kView)
      .value("MEMBER", Kind::kMember)
      .value("TYPE", Kind::kType)
      .value("MODULE", Kind::kModule)
      .value("BUILTIN", Kind::kBuiltin)
      .value("CONTEXT_VARIABLE", Kind::kContextVariable)
      .value("CACHE", Kind::kCache);
  nb::enum_<Role>(module, "Role")
      .value("PURE", Role::kPure)
      .value("REFUSED", Role::kRefused)
      .value("GET_ATTRIBUTE", Role::kGetAttribute)
      .value("SET_ATTRIBUTE", Role::kSetAttribute)
      .value("DELETE_ATTRIBUTE", Role::kDeleteAttribute)
      .value("EDIT", Role::kEdit)
      .value("APPEND", Role::kAppend)
      .value("OPEN", Role::kOpen)
      .value("IDENTIFY", Role::kIdentify)
      .value("HIGHER_ORDER", Role::kHigherOrder)
      .value("ASK", Role::kAsk);
  nb::enum_<Treatment>(module, "Treatment")
      .value("OBSERVED", Treatment::kObserved)
      .value("LAYER", Treatment::kLayer)
      .value("IGNORED", Treatment::kIgnored)
      .value("TRUSTED", Treatment::kTrusted)
      .value("NOTED", Treatment::kNoted)
      .value("REFUSED", Treatment::kRefused);
  module.def("native_base",
             [](nb::handle example, const nb::type_object& type) {
               return nb::borrow(
                   AsObject(Classes(example).NativeBase(AsType(type.ptr()))));
             });
}

void BindObserving(nb::module_& module) {
  nb::class_<Inspector>(module, "Inspector")
      .def(nb::init<nb::handle>())
      .def("note_fork", [](Inspector& self) { self.monitor.NoteFork(); })
      .def("without_collector", [](Inspector& self, nb::handle function) {
        return self.monitor.WithoutCollector(function);
      });
  nb::class_<SharedUses>(module, "Uses",
                         nb::type_slots(Collected<SharedUses>::kSlots))
      .def(nb::init<>())
      .def_prop_ro("attributes",
                   [](SharedUses& self) { return self.uses->attributes; })
      .def_prop_ro("stored",
                   [](SharedUses& self) { return self.uses->stored; });
  nb::class_<Observer>(module, "Observer")
      .def(
          "__init__",
          [](Observer* self, Inspector& inspector, nb::object host,
             SharedUses& uses, Snapshot* start, bool branches) {
            new (self) Observer(
                inspector, std::move(host), uses.uses,
                start == nullptr ? nullptr : start->BeginRehearsal(uses.uses),
                branches);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
          nb::keep_alive<1, 2>())
      .def("finish", &Observer::Finish);
}

void BindSnapshot(nb::module_& module) {
  nb::class_<Stores>(module, "Stores")
      .def("undo", &Stores::Undo)
      .def("redo", &Stores::Redo);
  nb::class_<Snapshot>(module, "Snapshot")
      .def(
          "__init__",
          [](Snapshot* self, Inspector& inspector, SharedUses* uses,
             nb::object function, const nb::tuple& args, const nb::dict& kwargs,
             const std::vector<std::string>& varying) {
            new (self)
                Snapshot(inspector, uses == nullptr ? nullptr : uses->uses,
                         std::move(function), args, kwargs, varying);
          },
          nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(),
          nb::arg(), nb::keep_alive<1, 2>())
      .def("inputs", &Snapshot::Inputs)
      .def("changed_numbers", &Snapshot::ChangedNumbers)
      .def("stores",
           [](const Snapshot& self, const SharedUses& uses) {
             return self.FindStores(*uses.uses);
           })
      .def("substitute", &Snapshot::Substitute)
      .def("conclude", &Snapshot::Conclude, nb::arg().none(), nb::arg(),
           nb::arg())
      .def("restore", &Snapshot::Restore);
}

nb::object Placeholder(const char* name) {
  return nb::module_::import_("sirocco.capturing.state").attr(name);
}

nb::object CheckFromPython(Guard& guard, const nb::tuple& args,
                           const nb::dict& kwargs) {
  Match match;
  return guard.Check(args, kwargs, match) ? nb::cast(std::move(match))
                                          : nb::none();
}

nb::object ApplyFromPython(const Effects& effects, const Match& match,
                           const nb::list& leaves) {
  std::vector<nb::object> objects;
  for (const nb::handle leaf : leaves) objects.push_back(nb::borrow(leaf));
  return effects.Apply(match, objects);
}

nb::object DescribeResult(const Effects& effects) {
  std::vector<nb::object> leaves(effects.leaf_count());
  for (size_t i = 0; i < leaves.size(); ++i) leaves[i] = Placeholder("Leaf")(i);
  const Guard& guard = nb::cast<const Guard&>(effects.guard());
  return effects.BuildResult(guard.DescribeMatch(Placeholder("Input")), leaves);
}

void BindReplaying(nb::module_& module) {
  nb::class_<Match>(module, "Match")
      .def_prop_ro("inputs", [](const Match& match) {
        nb::list inputs;
        for (const nb::object& input : match.inputs) inputs.append(input);
        return inputs;
      });
  nb::class_<Guard>(module, "Guard", nb::type_slots(Collected<Guard>::kSlots))
      .def("check", CheckFromPython)
      .def("explain_miss", &Guard::ExplainMiss)
      .def("describe_arguments", &Guard::DescribeArguments)
      .def("describe_arguments", [](const Guard& guard) {
        return guard.DescribeArguments(Placeholder("Input"));
      });
  nb::class_<Effects>(module, "Effects",
                      nb::type_slots(Collected<Effects>::kSlots))
      .def("apply", ApplyFromPython)
      .def_prop_ro("stores", &Effects::stores)
      .def("describe_result", DescribeResult);
}

}  // namespace

void BindState(nb::module_& module) {
  const nb::exception<Obstacle> obstacle(module, "Obstacle");
  BindRules(module);
  BindObserving(module);
  BindSnapshot(module);
  BindReplaying(module);
}

}  // namespace sirocco::python
