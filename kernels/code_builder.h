// A small structured layer over LLVM's C API, for writing schedules.
#pragma once

#include <llvm-c/Core.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "symbolic/dtype.h"

namespace sirocco {

class CodeBuilder;

// An LLVM module with a context of its own, so modules compile in parallel.
class Module {
 public:
  explicit Module(const std::string& name);
  static absl::StatusOr<Module> FromBitcode(absl::string_view bitcode);
  Module(Module&& other) noexcept;
  ~Module();

  LLVMContextRef context() const { return context_; }
  LLVMModuleRef get() const { return module_; }
  absl::Status Verify() const;
  std::string ToString() const;
  std::string ToBitcode() const;
  // Leaks the module, for when LLVM failed half way through changing it.
  void Abandon();

 private:
  friend class CodeBuilder;
  Module() = default;

  LLVMContextRef context_ = nullptr;
  LLVMModuleRef module_ = nullptr;
  absl::Status failure_;
};

// A number, a vector of numbers, or a pointer (whose dtype is the pointee's).
// Bool is i1, and the half types are their bits in an i16.
struct Value {
  CodeBuilder* code = nullptr;
  LLVMValueRef ref = nullptr;
  DType dtype = DType::kI64;
  int lanes = 1;  // 1 is a plain scalar.

  // A default Value stands for "none", such as no mask.
  explicit operator bool() const { return ref != nullptr; }
};

// The right side of an operator. A number takes the left side's dtype.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Value value) : value(value) {}
  Operand(int number) : number(Scalar::FromInt(number)) {}
  Operand(int64_t number) : number(Scalar::FromInt(number)) {}
  Operand(double number) : number(Scalar::FromDouble(number)) {}
  // NOLINTEND(google-explicit-constructor)
  Value value;
  Scalar number;
};

// Both sides have one dtype, and a scalar beside a vector is splat. Floats are
// IEEE and never contracted; integers wrap, and divide as in C.
Value operator+(Value a, const Operand& b);
Value operator-(Value a, const Operand& b);
Value operator*(Value a, const Operand& b);
Value operator/(Value a, const Operand& b);
Value operator%(Value a, const Operand& b);
Value operator&(Value a, const Operand& b);
Value operator|(Value a, const Operand& b);
Value operator^(Value a, const Operand& b);
Value operator<<(Value a, const Operand& b);
Value operator>>(Value a, const Operand& b);
Value operator==(Value a, const Operand& b);
Value operator!=(Value a, const Operand& b);
Value operator<(Value a, const Operand& b);
Value operator<=(Value a, const Operand& b);
Value operator>(Value a, const Operand& b);
Value operator>=(Value a, const Operand& b);
Value operator-(Value a);
Value operator~(Value a);

// A mutable local. It ends up in a register.
class Variable {
 public:
  Variable() = default;
  // Declares it and assigns `initial` at the current point.
  explicit Variable(Value initial);
  Value Get() const;
  void Set(Value value) const;

 private:
  Value slot_;
};

// How a load or store touches memory.
struct Access {
  Value mask;              // Lanes that are off are not touched, and load as 0.
  int alignment = 0;       // In bytes; 0 means the element size.
  bool invariant = false;  // Nothing writes the memory while the kernel runs.
};

// Writes the body of one function that returns nothing.
class CodeBuilder {
 public:
  struct Parameter {
    DType dtype = DType::kI64;
    bool is_pointer = false;
    int address_space = 0;
  };
  CodeBuilder(Module& module, const std::string& name,
              absl::Span<const Parameter> parameters);
  CodeBuilder(const CodeBuilder&) = delete;
  CodeBuilder& operator=(const CodeBuilder&) = delete;
  // Ends the function.
  ~CodeBuilder();

  Module& module() { return module_; }
  LLVMValueRef function() const { return function_; }
  LLVMBuilderRef builder() const { return builder_; }
  LLVMTypeRef Type(DType dtype, int lanes = 1) const;
  Value parameter(int index);
  void AddAttribute(const std::string& name, const std::string& value);
  // The smallest element that the CPU loads and stores under a vector mask: 1
  // byte with AVX-512, 4 with AVX2, and more than 8 for none. It steers only
  // speed.
  void set_native_mask_bytes(int bytes) { native_mask_bytes_ = bytes; }

  Value Constant(Scalar value, int lanes = 1);
  Value Int(int64_t value, DType dtype = DType::kI64, int lanes = 1);
  Value Float(double value, DType dtype = DType::kF32, int lanes = 1);
  Value Iota(DType dtype, int lanes);  // 0, 1, 2, ...

  // LLVM's own conversion between bool, integers, f32 and f64.
  Value Convert(Value value, DType dtype);
  // The same bits; the number of lanes follows from the sizes.
  Value Bitcast(Value value, DType dtype);
  Value Select(Value condition, const Operand& a, const Operand& b);
  // One compare and select: `b` if the operands are unordered.
  Value Min(Value a, const Operand& b);
  Value Max(Value a, const Operand& b);
  // a * b + c, fused where the machine can.
  Value MulAdd(Value a, const Operand& b, const Operand& c);
  // For non-negative integers, which divide faster.
  Value DivUnsigned(Value a, const Operand& b);
  Value ModUnsigned(Value a, const Operand& b);
  // These read signed integers as unsigned.
  Value ShiftRightUnsigned(Value a, const Operand& b);
  Value LessUnsigned(Value a, const Operand& b);
  // The same value, but never poison.
  Value Freeze(Value value);

  Value Splat(Value scalar, int lanes);  // Returns a vector as it is.
  Value Lane(Value vector, int lane);    // Returns a scalar as it is.
  Value FromLanes(absl::Span<const Value> scalars);
  // Picks lanes from `a` followed by `b`.
  Value Shuffle(Value a, Value b, absl::Span<const int> lanes);
  Value Slice(Value vector, int first,
              int count);  // Returns a scalar as it is.
  Value AnyLane(Value mask);

  // `elements` may have any integer dtype. A vector of them gives a vector of
  // pointers, through which Load gathers and Write scatters.
  Value Offset(Value pointer, const Operand& elements);
  static Value PointerAs(Value pointer, DType dtype);
  // Loads a pointer from an array of pointers.
  Value LoadPointer(Value table, int index, DType dtype);
  Value Load(Value pointer, int lanes = 1, const Access& access = {});
  void Write(Value pointer, Value value, const Access& access = {});
  // Memory on the stack, aligned to 64 bytes.
  Value StackArray(DType dtype, int64_t count);

  // Calls an intrinsic by its base name, such as "llvm.sqrt", with `overloads`
  // for its type parameters (by default, the first argument's type). The
  // result's lanes are those of its LLVM type.
  Value Intrinsic(const std::string& name, absl::Span<const Value> arguments,
                  DType result, absl::Span<const LLVMTypeRef> overloads = {});
  // Calls a function of this module by name, declaring it if it is not there.
  // With `result_lanes` 0 it returns nothing.
  Value Call(const std::string& name, absl::Span<const Value> arguments,
             DType result = DType::kI64, int result_lanes = 0);

  // Stands for a value that cannot be emitted. Module::Verify will say why.
  Value Fail(absl::string_view why, DType dtype);

  void If(Value condition, absl::FunctionRef<void()> then);
  void If(Value condition, absl::FunctionRef<void()> then,
          absl::FunctionRef<void()> otherwise);
  // for (i = begin; i < end; i += step), in the dtype of `begin`. LLVM is told
  // not to unroll it.
  void For(Value begin, const Operand& end, const Operand& step,
           absl::FunctionRef<void(Value)> body);
  void While(absl::FunctionRef<Value()> condition,
             absl::FunctionRef<void()> body);

 private:
  friend class Variable;
  Value Allocate(LLVMTypeRef type, DType dtype);
  LLVMBasicBlockRef NewBlock();
  bool HasNativeMask(DType dtype) const;
  Value LoadMasked(Value pointer, int lanes, const Access& access);
  void WriteMasked(Value pointer, Value value, const Access& access);

  Module& module_;
  LLVMValueRef function_ = nullptr;
  LLVMBuilderRef builder_ = nullptr;
  std::vector<Parameter> parameters_;
  int native_mask_bytes_ = 4;
};

}  // namespace sirocco
