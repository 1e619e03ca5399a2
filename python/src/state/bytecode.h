// The instructions of a code object, as far as they use names. sys.monitoring
// shows no operands, so some are found from the instructions that load them.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <vector>

namespace sirocco::python {

namespace nb = nanobind;

enum class Op : uint8_t {
  kOther,
  kPadding,  // Joins the instruction after it.
  kExtend,
  kConstant,
  kSmallInteger,
  kLocal,
  kTwoLocals,
  kStoreThenLocal,
  kGlobal,
  kStoreGlobal,
  kStoreCell,
  kAttribute,
  kSuperAttribute,
  kStoreAttribute,
  kImport,
  kMatchClass,
  kCall,
  kBinary,
  kInPlace,
  kSubscript,
  kStoreItem,
  kStoreSlice,
  kCopy,
  kSwap,
  kContains,
  kJumpForward,
  kJumpBackward,
};

// Opcodes differ from one Python to the next; their names hardly do.
struct Opcodes {
  explicit Opcodes(nb::handle opcode_module);
  std::array<Op, 256> ops = {};
};

struct Instruction {
  Op op = Op::kOther;
  bool is_target = false;  // Of a jump, so the one before may not have run.
  int argument = 0;
  int stack_effect = 0;
  PyObject* operand = nullptr;  // The name or the constant.
};

class Bytecode {
 public:
  Bytecode(const Opcodes& opcodes, PyObject* code);

  int size() const { return static_cast<int>(instructions_.size()); }
  const Instruction& operator[](int at) const { return instructions_[at]; }
  // The instruction at a byte offset.
  int Find(int offset) const { return positions_[offset / 2]; }
  // Whether instruction `at` is an `op` that only the one before leads to.
  bool Follows(int at, Op op) const;

  // The value `depth` places under the top of the stack as instruction `at`
  // begins in the running frame. Null unless it can be had with certainty and
  // without running Python.
  nb::object Operand(int at, int depth) const;
  // If the mapping that instruction `at` loads is only asked for one constant
  // string, that string.
  PyObject* ConstantKey(int at) const;

 private:
  void Add(Op op, int argument, Instruction instruction);
  int SkipOperand(int at) const;
  nb::object ValueOf(int at) const;

  nb::object code_;
  std::vector<Instruction> instructions_;
  std::vector<int> positions_;
};

}  // namespace sirocco::python
