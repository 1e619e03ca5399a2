#include "python/src/state/observer.h"

#include <tuple>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"

namespace sirocco::python {
namespace {

bool IsObserved(Treatment treatment) {
  return treatment == Treatment::kObserved || treatment == Treatment::kLayer;
}

// A method's cell for super() holds a class, which is guarded anyway.
bool HasVariableCells(PyObject* code) {
  const nb::object names =
      Checked(PyCode_GetFreevars(reinterpret_cast<PyCodeObject*>(code)));
  for (const nb::handle name : names) {
    if (!IsText(name.ptr(), "__class__")) return true;
  }
  return false;
}

std::string Text(nb::handle text) { return nb::str(text).c_str(); }

}  // namespace

Observer::Observer(Inspector& inspector, nb::object host,
                   std::shared_ptr<Uses> uses, std::shared_ptr<Heap> heap,
                   bool follows_branches)
    : inspector_(inspector),
      rules_(inspector.policy),
      host_(std::move(host)),
      uses_(std::move(uses)),
      heap_(std::move(heap)),
      thread_(PyThreadState_Get()),
      follows_branches_(follows_branches),
      missing_(nb::module_::import_("sys").attr("monitoring").attr("MISSING")),
      special_reads_(inspector.policy.purity.attr("SPECIAL_READS")),
      special_stores_(inspector.policy.purity.attr("SPECIAL_STORES")) {
  inspector_.monitor.Add(this);
}

Observer::~Observer() { Finish(); }

size_t Observer::Finish() {
  if (std::exchange(thread_, nullptr) != nullptr)
    inspector_.monitor.Remove(this);
  return branches_;
}

void Observer::Start(PyObject* object) {
  auto found = code_.find(object);
  if (found == code_.end()) {
    const Treatment treatment = rules_.TreatmentOf(object);
    found = code_.try_emplace(object, new Code{nb::borrow(object), treatment})
                .first;
    if (!IsObserved(treatment) && treatment != Treatment::kIgnored) {
      inspector_.monitor.Arm(object, false, true);
    }
  }
  Code& code = *found->second;
  if (code.treatment == Treatment::kIgnored) return;
  if (!IsObserved(code.treatment)) {
    if (code.treatment == Treatment::kRefused) {
      Refuse(absl::StrCat("it calls ", rules_.Describe(object)));
    }
    if (code.treatment == Treatment::kNoted && IsRehearsal()) {
      host_.attr("note")();
    }
    frames_.push_back({object, PyEval_GetFrame()});
    ++pauses_;
    return;
  }
  if (code.globals.ptr() != PyEval_GetGlobals()) Learn(code);
  if (code.treatment == Treatment::kLayer) EnterLayer(object);
  if (heap_ == nullptr) return;
  if (heap_->IsCached(object)) {
    Refuse(absl::StrCat("it adds to the cache of ", rules_.Describe(object)));
  }
  CheckHeap(object);
}

void Observer::Learn(Code& code) {
  PyObject* object = code.object.ptr();
  code.globals = nb::borrow(PyEval_GetGlobals());
  if (!code.bytecode) code.bytecode.emplace(inspector_.policy.opcodes, object);
  code.is_done.assign(code.bytecode->size(), false);
  inspector_.monitor.Arm(object, true, code.treatment == Treatment::kLayer);
  uses_->code.insert(object);
  if (heap_ == nullptr) return;
  heap_->NoteCode(object);
  if (!heap_->HasFunction(object) && !made_.contains(object) &&
      HasVariableCells(object)) {
    offenders_.try_emplace(object,
                           absl::StrCat("native code calls the closure ",
                                        rules_.Describe(object)));
  }
}

void Observer::EnterLayer(PyObject* code) {
  PyFrameObject* frame = PyEval_GetFrame();
  nb::object layer = Checked(PyFrame_GetVarString(frame, "self"));
  host_.attr("meet")(layer,
                     frames_.empty() ? nb::none() : frames_.back().layer);
  frames_.push_back({code, frame, std::move(layer)});
}

void Observer::Leave(PyObject* code) {
  if (frames_.empty() || frames_.back().code != code ||
      frames_.back().frame != PyEval_GetFrame()) {
    return;
  }
  if (!frames_.back().layer.is_valid()) --pauses_;
  frames_.pop_back();
}

Observer::Code* Observer::FindObserved(PyObject* code) {
  const auto found = code_.find(code);
  return found != code_.end() && found->second->bytecode ? found->second.get()
                                                         : nullptr;
}

bool Observer::Execute(PyObject* object, int offset) {
  Code* code = FindObserved(object);
  if (code == nullptr) return false;
  const int at = code->bytecode->Find(offset);
  if (!code->is_done[at]) code->is_done[at] = Interpret(*code, at);
  return code->is_done[at];
}

bool Observer::Interpret(Code& code, int at) {
  const Bytecode& bytecode = *code.bytecode;
  PyObject* operand = bytecode[at].operand;
  switch (bytecode[at].op) {
    case Op::kConstant:
      if (PyCode_Check(operand)) made_.insert(operand);
      break;
    case Op::kGlobal:
      LoadGlobal(code, at);
      break;
    case Op::kStoreGlobal:
      uses_->stored.add(nb::handle(operand));
      LookUp(code.globals.ptr(), operand, false);
      break;
    case Op::kStoreCell:
      uses_->stored.add(nb::handle(operand));
      break;
    case Op::kInPlace:
    case Op::kStoreItem:
      Edit(bytecode.Operand(at, 1).ptr());
      return uses_->edits_unknown;
    case Op::kStoreSlice:
      Edit(bytecode.Operand(at, 2).ptr());
      return uses_->edits_unknown;
    case Op::kAttribute:
    case Op::kSuperAttribute:
      return LoadAttribute(bytecode, at);
    case Op::kStoreAttribute:
      UseAttribute(operand, true);
      if (!IsSpecial(operand, true)) break;
      UseSpecial(operand, bytecode.Operand(at, 0).ptr(), true);
      return false;
    case Op::kImport:
      Import(bytecode, at);
      break;
    case Op::kMatchClass:
      MatchClass(bytecode, at);
      return false;
    default:
      break;
  }
  return true;
}

// Follows a chain such as torch.nn.functional.relu through its modules.
void Observer::LoadGlobal(Code& code, int at) {
  const Bytecode& bytecode = *code.bytecode;
  PyObject* dict = code.globals.ptr();
  PyObject* name = bytecode[at].operand;
  if (PyDict_GetItem(dict, name) == nullptr) {
    LookUp(dict, name, false);
    dict = PyEval_GetBuiltins();
  }
  for (;; ++at) {
    PyObject* value = PyDict_GetItem(dict, name);
    if (value == PyImport_GetModuleDict()) {
      if (PyObject* key = bytecode.ConstantKey(at)) {
        code.is_done[at] = true;
        return LookUp(value, key, true);
      }
    }
    // What is not in a module's dict may come from its class or __getattr__.
    const bool goes_on = value != nullptr && PyModule_CheckExact(value) &&
                         bytecode.Follows(at + 1, Op::kAttribute) &&
                         PyDict_GetItem(PyModule_GetDict(value),
                                        bytecode[at + 1].operand) != nullptr;
    LookUp(dict, name, !goes_on);
    code.is_done[at] = true;
    if (!goes_on) return;
    dict = PyModule_GetDict(value);
    name = bytecode[at + 1].operand;
  }
}

bool Observer::LoadAttribute(const Bytecode& bytecode, int at) {
  PyObject* name = bytecode[at].operand;
  if (IsText(name, "__dict__")) {
    if (PyObject* key = bytecode.ConstantKey(at)) {
      UseAttribute(key);
      return true;
    }
  }
  UseAttribute(name);
  if (!IsSpecial(name, false)) return true;
  UseSpecial(name, bytecode.Operand(at, 0).ptr(), false);
  return false;
}

void Observer::MatchClass(const Bytecode& bytecode, int at) {
  const nb::object names = bytecode.Operand(at, 0);
  const nb::object pattern = bytecode.Operand(at, 1);
  if (!names.is_valid() || !pattern.is_valid()) {
    return Refuse("it matches against a class that cannot be told");
  }
  const nb::object positional = Interned("__match_args__");
  UseAttribute(positional.ptr());
  for (const nb::handle name :
       names + nb::getattr(pattern, positional, nb::make_tuple())) {
    UseAttribute(name.ptr());
  }
}

void Observer::Import(const Bytecode& bytecode, int at) {
  const nb::object names = bytecode.Operand(at, 0);
  const nb::object level = bytecode.Operand(at, 1);
  if (!names.is_valid() || !level.is_valid())
    return Refuse("it imports a module");
  PyObject* modules = PyImport_GetModuleDict();
  const nb::object path = inspector_.policy.purity.attr("imported_modules")(
      nb::handle(bytecode[at].operand), level, names,
      nb::handle(PyEval_GetGlobals()));
  for (const nb::handle name : path) {
    LookUp(modules, name.ptr(), names.is_none());
    PyObject* module = PyDict_GetItem(modules, name.ptr());
    if (names.is_none() || module == nullptr) continue;
    for (const nb::handle each : names) {
      if (PyModule_Check(module))
        LookUp(PyModule_GetDict(module), each.ptr(), true);
      if (!PyModule_CheckExact(module)) UseAttribute(each.ptr());
    }
  }
}

void Observer::Call(PyObject* object, int offset, PyObject* callee,
                    PyObject* first) {
  if (PyFunction_Check(callee)) return;
  const Code* code = FindObserved(object);
  if (code == nullptr) return;
  const Role role = rules_.RoleOf(callee);
  if (role == Role::kPure) return;
  const Bytecode& bytecode = *code->bytecode;
  const int at = bytecode.Find(offset);
  PyObject* subject = BoundObject(callee);
  if (subject == nullptr) subject = first;
  switch (role) {
    case Role::kOpen:
      return Open(subject, PyType_Check(subject));
    case Role::kIdentify:
      if (heap_ != nullptr) heap_->Pin(subject);
      return;
    case Role::kHigherOrder:
      return HandOver(first, callee);
    case Role::kEdit:
    case Role::kAppend:
      return Edit(subject, role == Role::kAppend);
    case Role::kAsk:
      return Ask(bytecode, at, callee, first);
    case Role::kRefused:
      return Refuse(absl::StrCat("it calls ", rules_.Describe(callee)));
    default:
      return CallWithName(bytecode, at, role, subject);
  }
}

// `callee` will call `function` where no event shows it.
void Observer::HandOver(PyObject* function, PyObject* callee) {
  if (PyCallable_Check(function) == 0) return;
  const Role role = rules_.RoleOf(function);
  if (role == Role::kPure) return;
  if (role == Role::kEdit || role == Role::kAppend) return Edit(nullptr);
  Refuse(absl::StrCat("it hands ", rules_.Describe(function), " to ",
                      rules_.Describe(callee)));
}

// getattr and its like, whose name is often a constant or a variable.
void Observer::CallWithName(const Bytecode& bytecode, int at, Role role,
                            PyObject* subject) {
  const bool has_value =
      role == Role::kSetAttribute ||
      (role == Role::kGetAttribute && bytecode[at].argument == 3);
  const nb::object name = bytecode[at].op == Op::kCall
                              ? bytecode.Operand(at, has_value ? 1 : 0)
                              : nb::object();
  const bool stores = role != Role::kGetAttribute;
  if (name.is_valid() && PyUnicode_CheckExact(name.ptr())) {
    if (PyModule_CheckExact(subject) && !stores) {
      return LookUp(PyModule_GetDict(subject), name.ptr(), true);
    }
    UseAttribute(name.ptr(), stores);
    if (IsSpecial(name.ptr(), stores)) UseSpecial(name.ptr(), subject, stores);
  } else if (Py_IS_TYPE(subject, &PySuper_Type) ||
             rules_.ShapeFor(subject).kind == Kind::kTensor) {
    Refuse(absl::StrCat("it computes the name of an attribute of ",
                        Summary(subject)));
  } else {
    Open(subject, true);
  }
}

void Observer::Ask(const Bytecode& bytecode, int at, PyObject* callee,
                   PyObject* first) {
  const bool has_first = first != missing_.ptr();
  // -1 if it is not known.
  const int count = !has_first                     ? 0
                    : bytecode[at].op == Op::kCall ? bytecode[at].argument
                                                   : -1;
  const nb::object reason = host_.attr("ask")(
      nb::handle(callee), count, nb::handle(has_first ? first : Py_None));
  if (!reason.is_none()) Refuse(Text(reason));
}

void Observer::Branch(PyObject* code, int from, int to) {
  if (!follows_branches_ || FindObserved(code) == nullptr) return;
  branches_ = absl::Hash<std::tuple<size_t, PyObject*, int, int>>()(
      {branches_, code, from, to});
}

bool Observer::IsSpecial(PyObject* name, bool stores) const {
  return PySet_Contains((stores ? special_stores_ : special_reads_).ptr(),
                        name) == 1;
}

void Observer::UseSpecial(PyObject* name, PyObject* receiver, bool stores) {
  if (IsText(name, "__dict__") && receiver != nullptr)
    return Open(receiver, false);
  const nb::object reason = inspector_.policy.purity.attr("judge_special")(
      nb::handle(name), nb::handle(receiver == nullptr ? Py_None : receiver),
      stores);
  if (!reason.is_none()) Refuse(Text(reason));
}

void Observer::UseAttribute(PyObject* name, bool stores) {
  if (stores) uses_->stored.add(nb::handle(name));
  if (!uses_->attributes.contains(nb::handle(name))) {
    uses_->attributes.add(nb::handle(name));
    if (heap_ != nullptr) heap_->NoteAttribute(name);
  }
  CheckHeap(name);
}

void Observer::LookUp(PyObject* dict, PyObject* name, bool escapes) {
  const auto [place, is_new] = lookups_.try_emplace({dict, name}, escapes);
  if (is_new || (escapes && !std::exchange(place->second, true))) {
    uses_->lookups.push_back({nb::borrow(dict), nb::borrow(name), escapes});
    if (heap_ != nullptr) heap_->NoteLookup(uses_->lookups.back());
  }
  CheckHeap(name);
}

void Observer::Edit(PyObject* container, bool appends) {
  if (container == nullptr) {
    uses_->edits_unknown = true;
  } else if (appends && PyList_Check(container)) {
    uses_->edited[container].appended_at.push_back(PyList_GET_SIZE(container));
  } else {
    uses_->edited[container].in_other_ways = true;
  }
}

void Observer::Open(PyObject* object, bool with_classes) {
  OpenOne(object);
  if (with_classes) {
    for (PyObject* type : {AsObject(Py_TYPE(object)), object}) {
      if (!PyType_Check(type)) continue;
      for (const nb::handle base : nb::handle(AsType(type)->tp_mro)) {
        OpenOne(base.ptr());
      }
    }
  }
  CheckHeap(object);
}

void Observer::OpenOne(PyObject* object) {
  PyObject* dict = nullptr;
  if (PyType_Check(object)) {
    dict = AsType(object)->tp_dict;
  } else if (rules_.ShapeFor(object).kind == Kind::kThreadLocal) {
    dict = ReadAttribute(object, Access::kLocals, 0);
  } else {
    dict = ReadAttribute(object, Access::kAttributes, 0);
  }
  for (PyObject* each : {object, dict}) {
    if (each != nullptr && uses_->opened.insert(each).second &&
        heap_ != nullptr) {
      heap_->NoteOpened(each);
    }
  }
}

// Code that swallows the stop must be stopped again if it tries again.
void Observer::CheckHeap(PyObject* cause) {
  if (heap_ == nullptr) return;
  if (std::optional<std::string> problem = heap_->TakeProblem()) {
    offenders_.try_emplace(cause, std::move(*problem));
  }
  if (const auto found = offenders_.find(cause); found != offenders_.end()) {
    Refuse(found->second);
  }
}

void Observer::Refuse(const std::string& reason) {
  nb::list layers;
  for (const Frame& frame : frames_) layers.append(frame.layer);
  host_.attr("refuse")(nb::str(reason.c_str()), nb::tuple(layers));
}

}  // namespace sirocco::python
