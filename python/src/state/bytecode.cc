#include "python/src/state/bytecode.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/string_view.h"
#include "python/src/state/objects.h"

namespace sirocco::python {
namespace {

// From this BINARY_OP on, they are += and its like.
constexpr int kFirstInPlaceOperator = 13;
// From Python 3.14, a subscript is this BINARY_OP.
constexpr int kSubscriptOperator = 26;

constexpr std::pair<absl::string_view, Op> kOps[] = {
    {"CACHE", Op::kPadding},
    {"NOP", Op::kPadding},
    {"PUSH_NULL", Op::kPadding},
    {"EXTENDED_ARG", Op::kExtend},
    {"LOAD_CONST", Op::kConstant},
    {"LOAD_SMALL_INT", Op::kSmallInteger},
    {"LOAD_FAST", Op::kLocal},
    {"LOAD_FAST_CHECK", Op::kLocal},
    {"LOAD_FAST_BORROW", Op::kLocal},
    {"LOAD_DEREF", Op::kLocal},
    {"LOAD_FAST_LOAD_FAST", Op::kTwoLocals},
    {"LOAD_FAST_BORROW_LOAD_FAST_BORROW", Op::kTwoLocals},
    {"STORE_FAST_LOAD_FAST", Op::kStoreThenLocal},
    {"LOAD_GLOBAL", Op::kGlobal},
    {"STORE_GLOBAL", Op::kStoreGlobal},
    {"DELETE_GLOBAL", Op::kStoreGlobal},
    {"STORE_DEREF", Op::kStoreCell},
    {"DELETE_DEREF", Op::kStoreCell},
    {"LOAD_ATTR", Op::kAttribute},
    {"LOAD_SUPER_ATTR", Op::kSuperAttribute},
    {"STORE_ATTR", Op::kStoreAttribute},
    {"DELETE_ATTR", Op::kStoreAttribute},
    {"IMPORT_NAME", Op::kImport},
    {"MATCH_CLASS", Op::kMatchClass},
    {"CALL", Op::kCall},
    {"BINARY_OP", Op::kBinary},
    {"BINARY_SUBSCR", Op::kSubscript},
    {"STORE_SUBSCR", Op::kStoreItem},
    {"DELETE_SUBSCR", Op::kStoreItem},
    {"STORE_SLICE", Op::kStoreSlice},
    {"COPY", Op::kCopy},
    {"SWAP", Op::kSwap},
    {"CONTAINS_OP", Op::kContains},
};

bool IsJump(Op op) { return op == Op::kJumpForward || op == Op::kJumpBackward; }

bool IsString(const Instruction& instruction) {
  return instruction.op == Op::kConstant &&
         PyUnicode_CheckExact(instruction.operand);
}

// What the running frame would load under a global name, borrowed, or null.
PyObject* FindGlobal(PyObject* name) {
  PyObject* value = PyDict_GetItem(PyEval_GetGlobals(), name);
  return value != nullptr ? value : PyDict_GetItem(PyEval_GetBuiltins(), name);
}

// An attribute that is plainly in the object's own dict.
nb::object PeekAttribute(PyObject* object, PyObject* name) {
  PyTypeObject* type = Py_TYPE(object);
  if (IsText(name, "__class__")) return nb::borrow(AsObject(type));
  if (!PyModule_CheckExact(object)) {
    const nb::object hook = Interned("__getattribute__");
    PyObject* shadow = _PyType_Lookup(type, name);
    if (_PyType_Lookup(type, hook.ptr()) !=
            _PyType_Lookup(&PyBaseObject_Type, hook.ptr()) ||
        (shadow != nullptr && Py_TYPE(shadow)->tp_descr_set != nullptr)) {
      return {};
    }
  }
  PyObject* dict = ReadAttribute(object, Access::kAttributes, 0, false);
  return nb::borrow(dict == nullptr ? nullptr : PyDict_GetItem(dict, name));
}

}  // namespace

Opcodes::Opcodes(nb::handle opcode_module) {
  const nb::object names = opcode_module.attr("opname");
  for (const nb::handle jump : nb::getattr(opcode_module, "hasjrel")) {
    const auto opcode = nb::cast<size_t>(jump);
    if (opcode >= ops.size()) continue;
    const bool back = absl::StrContains(nb::str(names[opcode]).c_str(), "BACK");
    ops[opcode] = back ? Op::kJumpBackward : Op::kJumpForward;
  }
  for (size_t opcode = 0; opcode < ops.size(); ++opcode) {
    const nb::str name(names[opcode]);
    for (const auto& [known, op] : kOps) {
      if (known == name.c_str()) ops[opcode] = op;
    }
  }
}

Bytecode::Bytecode(const Opcodes& opcodes, PyObject* code)
    : code_(nb::borrow(code)) {
  const nb::object bytes =
      Checked(PyCode_GetCode(reinterpret_cast<PyCodeObject*>(code)));
  const auto* units =
      reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(bytes.ptr()));
  const int count = static_cast<int>(PyBytes_GET_SIZE(bytes.ptr()) / 2);
  positions_.resize(count);
  std::vector<int> targets;
  int argument = 0;
  int effect = 0;
  for (int unit = 0; unit < count; ++unit) {
    const int opcode = units[2 * unit];
    const Op op = opcodes.ops[opcode];
    positions_[unit] = size();
    if (opcode == 0) continue;  // A cache.
    argument = argument << 8 | units[2 * unit + 1];
    if (op == Op::kExtend) continue;
    const int own_effect = PyCompile_OpcodeStackEffect(opcode, argument);
    effect += own_effect == PY_INVALID_STACK_EFFECT ? 0 : own_effect;
    if (IsJump(op)) {
      int next = unit + 1;
      while (next < count && units[2 * next] == 0) ++next;
      targets.push_back(next + (op == Op::kJumpForward ? argument : -argument));
    }
    if (op != Op::kPadding) {
      Add(op, argument, {.stack_effect = std::exchange(effect, 0)});
    }
    argument = 0;
  }
  instructions_.emplace_back();  // Where trailing padding points.
  for (const int target : targets) {
    if (target >= 0 && target < count) {
      instructions_[positions_[target]].is_target = true;
    }
  }
}

void Bytecode::Add(Op op, int argument, Instruction instruction) {
  const auto* code = reinterpret_cast<PyCodeObject*>(code_.ptr());
  switch (op) {
    case Op::kTwoLocals:
    case Op::kStoreThenLocal:
      --instruction.stack_effect;
      Add(op == Op::kTwoLocals ? Op::kLocal : Op::kOther, argument >> 4,
          instruction);
      Add(Op::kLocal, argument & 15, {.stack_effect = 1});
      return;
    case Op::kSmallInteger:  // These objects are immortal.
      op = Op::kConstant;
      instruction.operand = PyLong_FromLong(argument);
      break;
    case Op::kConstant:
      instruction.operand = PyTuple_GET_ITEM(code->co_consts, argument);
      break;
    case Op::kLocal:
    case Op::kStoreCell:
      instruction.operand =
          PyTuple_GET_ITEM(code->co_localsplusnames, argument);
      break;
    case Op::kGlobal:
    case Op::kAttribute:
      instruction.operand = PyTuple_GET_ITEM(code->co_names, argument >> 1);
      break;
    case Op::kSuperAttribute:
      instruction.operand = PyTuple_GET_ITEM(code->co_names, argument >> 2);
      break;
    case Op::kStoreGlobal:
    case Op::kStoreAttribute:
    case Op::kImport:
      instruction.operand = PyTuple_GET_ITEM(code->co_names, argument);
      break;
    case Op::kBinary:
      if (argument >= kFirstInPlaceOperator) op = Op::kInPlace;
      if (argument == kSubscriptOperator) op = Op::kSubscript;
      break;
    default:
      break;
  }
  instruction.op = op;
  instruction.argument = argument;
  instructions_.push_back(instruction);
}

bool Bytecode::Follows(int at, Op op) const {
  return at < size() && instructions_[at].op == op &&
         !instructions_[at].is_target;
}

// Where the expression that ends just before `at` begins, or -1.
int Bytecode::SkipOperand(int at) const {
  for (int pushed = 0; pushed < 1; pushed += instructions_[at].stack_effect) {
    if (at <= 0 || instructions_[at].is_target) return -1;
    const Op op = instructions_[--at].op;
    if (IsJump(op) || op == Op::kSwap) return -1;
  }
  return at;
}

nb::object Bytecode::Operand(int at, int depth) const {
  for (; depth > 0; --depth) at = SkipOperand(at);
  if (at <= 0 || instructions_[at].is_target) return {};
  return ValueOf(at - 1);
}

nb::object Bytecode::ValueOf(int at) const {
  const Instruction& instruction = instructions_[at];
  switch (instruction.op) {
    case Op::kConstant:
      return nb::borrow(instruction.operand);
    case Op::kGlobal:
      return nb::borrow(FindGlobal(instruction.operand));
    case Op::kLocal: {
      PyObject* value = PyFrame_GetVar(PyEval_GetFrame(), instruction.operand);
      if (value == nullptr) PyErr_Clear();
      return nb::steal(value);
    }
    case Op::kAttribute: {
      const nb::object owner = Operand(at, 0);
      if (!owner.is_valid()) return {};
      return PeekAttribute(owner.ptr(), instruction.operand);
    }
    case Op::kCopy:
      return instruction.argument == 1 ? Operand(at, 0) : nb::object();
    case Op::kCall: {
      if (instruction.argument != 1 ||
          Operand(at, 1).ptr() != AsObject(&PyType_Type)) {
        return {};
      }
      const nb::object instance = Operand(at, 0);
      return instance.is_valid() ? nb::borrow(instance.type()) : nb::object();
    }
    default:
      return {};
  }
}

PyObject* Bytecode::ConstantKey(int at) const {
  const auto string_at = [&](int where) {
    const Instruction& key = instructions_[where];
    return IsString(key) ? key.operand : nullptr;
  };
  if (Follows(at + 1, Op::kConstant) && Follows(at + 2, Op::kSubscript)) {
    return string_at(at + 1);
  }
  if (Follows(at + 1, Op::kContains)) {
    const int start = SkipOperand(at + 1);
    const bool is_sure = start > 0 && !instructions_[start].is_target;
    return is_sure ? string_at(start - 1) : nullptr;
  }
  if (!Follows(at + 1, Op::kAttribute) ||
      !IsText(instructions_[at + 1].operand, "get") ||
      !Follows(at + 2, Op::kConstant)) {
    return nullptr;
  }
  // The constant must be the whole of the first argument.
  const int call = Follows(at + 3, Op::kConstant) ? at + 4 : at + 3;
  const bool is_whole =
      Follows(call, Op::kCall) && instructions_[call].argument == call - at - 2;
  return is_whole ? string_at(at + 2) : nullptr;
}

}  // namespace sirocco::python
