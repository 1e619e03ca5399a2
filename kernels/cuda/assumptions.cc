#include "kernels/cuda/assumptions.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "symbolic/expr_algebra.h"

namespace sirocco {
namespace {

constexpr int64_t kMaxDivisor = int64_t{1} << 30;
constexpr double kInt32Limit = (int64_t{1} << 31) - (int64_t{1} << 26);

int64_t PowerOfTwoIn(int64_t value) {
  const int64_t low = value & (kMaxDivisor - 1);
  return low == 0 ? kMaxDivisor : low & -low;
}

// Bounds the magnitude of expressions, and remembers the greatest that it met
// on the way. Doubles cannot overflow here.
class MagnitudeBound {
 public:
  explicit MagnitudeBound(absl::Span<const int64_t> symbols)
      : symbols_(symbols) {}

  double greatest() const { return greatest_; }

  double Of(const Expr& expr) {
    double sum = std::abs(static_cast<double>(expr.offset()));
    for (const Term& term : expr.terms()) {
      double product = std::abs(static_cast<double>(term.coefficient));
      greatest_ = std::max(greatest_, product);
      for (const AtomRef& factor : term.factors) product *= Of(*factor);
      sum += product;
    }
    greatest_ = std::max(greatest_, sum);
    return sum;
  }

 private:
  double Of(const Atom& atom) {
    if (atom.kind == Atom::kSymbol) {
      return std::abs(static_cast<double>(symbols_[atom.id]));
    }
    const double lhs = Of(atom.lhs);
    if (atom.kind == Atom::kAxis) return std::max(lhs - 1, 0.0);
    const double rhs = Of(atom.rhs);
    if (atom.kind == Atom::kMod) return rhs;
    if (atom.kind != Atom::kFloorDiv) return std::max(lhs, rhs);
    const int64_t divisor = atom.rhs.Evaluate(symbols_).value_or(1);
    return std::ceil(lhs / static_cast<double>(std::max<int64_t>(divisor, 1)));
  }

  absl::Span<const int64_t> symbols_;
  double greatest_ = 0;
};

}  // namespace

std::vector<int64_t> SymbolHints(const Kernel& kernel) {
  std::vector<int64_t> hints;
  hints.reserve(kernel.symbols.size());
  for (const Expr& symbol : kernel.symbols) hints.push_back(symbol.Hint());
  return hints;
}

bool FitsInt32(const Kernel& kernel, absl::Span<const int64_t> symbols) {
  MagnitudeBound bound(symbols);
  bound.Of(kernel.OuterCount());
  bound.Of(kernel.InnerCount());
  for (const Expr& extent : kernel.extents) bound.Of(extent);
  for (const Expr& symbol : kernel.symbols) bound.Of(symbol);
  for (const Kernel::Buffer& buffer : kernel.buffers) bound.Of(buffer.size);
  for (const Node& node : kernel.nodes) bound.Of(node.expr);
  for (const Store& store : kernel.stores) bound.Of(store.address);
  return bound.greatest() <= kInt32Limit;
}

CudaAssumptions::CudaAssumptions(std::shared_ptr<const Kernel> kernel,
                                 Reach reach)
    : kernel_(std::move(kernel)), reach_(reach) {}

void CudaAssumptions::AssumeInt32Indices() {
  if (reach_ == Reach::kNothing) return;
  if (FitsInt32(*kernel_, SymbolHints(*kernel_))) index_type_ = DType::kI32;
}

bool CudaAssumptions::AssumeMultiple(const Expr& size, int64_t divisor) {
  if (KnownDivisor(size) >= divisor) return true;
  if (reach_ != Reach::kEvenSizes || size.Hint() % divisor != 0) return false;
  multiples_.push_back({size, divisor});
  return true;
}

void CudaAssumptions::PromiseAxisStep(int axis, int step) {
  const Expr position = kernel_->Axis(axis);
  if (position.axes() != 0) multiples_.push_back({position, step});
}

void CudaAssumptions::WithdrawPromises() {
  std::erase_if(multiples_, [](const Multiple& multiple) {
    return multiple.expr.axes() != 0;
  });
}

int CudaAssumptions::AssumeAlignedRun(int buffer, const Expr& address,
                                      int lanes) {
  const std::vector<StridedPart> parts = GroupByAxes(address);
  int64_t elements = std::min(
      lanes, kWidestAccessBytes / ByteSize(kernel_->buffers[buffer].dtype));
  for (const StridedPart& part : parts) {
    elements = std::min(elements, PowerOfTwoIn(part.stride.Hint()) *
                                      DivisorOfTerms(part.position));
  }
  if (elements > 1 && reach_ != Reach::kNothing &&
      kernel_->buffers[buffer].is_input) {
    aligned_inputs_ |= uint64_t{1} << buffer;
  }
  for (const StridedPart& part : parts) {
    AssumeMultiple(part.stride,
                   DivideRoundingUp(elements, DivisorOfTerms(part.position)));
  }
  return RunAlignment(buffer, address, lanes);
}

void CudaAssumptions::AssumeAlignedRunsAlong(int axis, int lanes) {
  PromiseAxisStep(axis, lanes);
  for (const Node& node : kernel_->nodes) {
    if (node.kind == Node::kLoad && node.expr.Stride(axis) == Expr(1)) {
      AssumeAlignedRun(node.buffer, node.expr, lanes);
    }
  }
  for (const Store& store : kernel_->stores) {
    if (store.address.Stride(axis) == Expr(1)) {
      AssumeAlignedRun(store.buffer, store.address, lanes);
    }
  }
}

int64_t CudaAssumptions::StatedDivisor(const Expr& expr) const {
  int64_t divisor = 1;
  for (const Multiple& multiple : multiples_) {
    if (multiple.expr == expr) divisor = std::max(divisor, multiple.divisor);
  }
  return divisor;
}

int64_t CudaAssumptions::DivisorOfAtom(const AtomRef& atom) const {
  const int64_t stated = StatedDivisor(Expr::Of(atom));
  if (atom->kind == Atom::kSymbol || atom->kind == Atom::kAxis ||
      atom->kind == Atom::kFloorDiv) {
    return stated;
  }
  return std::max(stated,
                  std::min(KnownDivisor(atom->lhs), KnownDivisor(atom->rhs)));
}

int64_t CudaAssumptions::DivisorOfTerms(const Expr& expr) const {
  int64_t divisor = PowerOfTwoIn(expr.offset());
  for (const Term& term : expr.terms()) {
    int64_t product = PowerOfTwoIn(term.coefficient);
    for (const AtomRef& factor : term.factors) {
      product = std::min(product * DivisorOfAtom(factor), kMaxDivisor);
    }
    divisor = std::min(divisor, product);
  }
  return std::max(divisor, StatedDivisor(expr));
}

int64_t CudaAssumptions::KnownDivisor(const Expr& expr) const {
  int64_t divisor = kMaxDivisor;
  for (const StridedPart& part : GroupByAxes(expr)) {
    divisor = std::min(
        divisor, DivisorOfTerms(part.stride) * DivisorOfTerms(part.position));
  }
  return divisor;
}

int CudaAssumptions::RunAlignment(int buffer, const Expr& address,
                                  int lanes) const {
  const Kernel::Buffer& memory = kernel_->buffers[buffer];
  const int size = ByteSize(memory.dtype);
  if (memory.is_input && ((aligned_inputs_ >> buffer) & 1) == 0) return size;
  const int64_t elements = std::min(KnownDivisor(address), PowerOfTwoIn(lanes));
  return static_cast<int>(
      std::min<int64_t>(elements * size, kWidestAccessBytes));
}

bool CudaAssumptions::constrains_sizes() const {
  return absl::c_any_of(multiples_, [](const Multiple& multiple) {
    return multiple.expr.axes() == 0;
  });
}

bool CudaAssumptions::HoldFor(const CudaLaunchFacts& facts) const {
  if ((facts.misaligned & aligned_inputs_) != 0) return false;
  for (const Multiple& multiple : multiples_) {
    if (multiple.expr.axes() != 0) continue;
    const std::optional<int64_t> value = multiple.expr.Evaluate(facts.symbols);
    if (!value || *value % multiple.divisor != 0) return false;
  }
  return index_type_ == DType::kI64 || FitsInt32(*kernel_, facts.symbols);
}

}  // namespace sirocco
