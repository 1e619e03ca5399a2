#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "compiler/kernel_parser.h"
#include "compiler/text.h"
#include "symbolic/graph_parser.h"

namespace sirocco {
namespace {

absl::Status Finish(Lexer& lexer) {
  if (lexer.Peek().kind != Token::kEnd) lexer.FailExpecting("nothing more");
  return lexer.status();
}

class PlanParser {
 public:
  explicit PlanParser(absl::string_view text) : lexer_(text) {}

  absl::StatusOr<Plan> Parse() && {
    lexer_.Expect("plan");
    lexer_.Expect("{");
    while (NumberAfter('s', lexer_.Peek().text)) ParseSymbol();
    // Of the buffers, each step and the outputs.
    std::vector<Token> starts = {lexer_.Peek()};
    while (NumberAfter('b', lexer_.Peek().text)) ParseBuffer();
    while (lexer_.Accept("fault")) ParseFault();
    while (lexer_.ok() && !lexer_.Sees("return")) starts.push_back(ParseStep());
    starts.push_back(lexer_.Take());
    lexer_.List("}", [&] { plan_.outputs.push_back(ParseView()); });
    SIROCCO_RETURN_IF_ERROR(Finish(lexer_));
    if (const std::optional<PlanFlaw> flaw = FindFlaw(plan_)) {
      lexer_.Fail(starts[flaw->step + 1], flaw->problem);
      return lexer_.status();
    }
    return std::move(plan_);
  }

 private:
  auto Symbols() const {
    return [this](absl::string_view word) -> std::optional<Expr> {
      const auto found = symbols_.find(NumberAfter('s', word).value_or(-1));
      if (found == symbols_.end()) return std::nullopt;
      return found->second;
    };
  }

  void ParseSymbol() {
    const Token name = lexer_.Peek();
    const int id = ParseNumbered(lexer_, 's', "a symbol");
    lexer_.Expect("in");
    const Expr symbol = Expr::Symbol(id, ParseSymbolRange(lexer_));
    if (!symbols_.try_emplace(id, symbol).second) {
      lexer_.Fail(name, absl::StrCat(name.text, " is declared twice"));
    }
  }

  bool IsDeclared(int buffer) const {
    return buffer < std::ssize(is_declared_) && is_declared_[buffer];
  }

  void ParseBuffer() {
    const Token name = lexer_.Peek();
    const int id = ParseNumbered(lexer_, 'b', "a buffer");
    if (IsDeclared(id)) {
      lexer_.Fail(name, absl::StrCat(name.text, " is declared twice"));
    }
    while (id >= std::ssize(plan_.buffers)) plan_.AddBuffer({});
    is_declared_.resize(plan_.buffers.size());
    is_declared_[id] = true;
    Buffer& buffer = plan_.buffers[id];
    lexer_.Expect(":");
    buffer.type = ParseTensorType(lexer_, Symbols());
    if (lexer_.Accept("input")) {
      buffer.home = Buffer::kInput;
      buffer.input = lexer_.Integer(0, kMaxIdInText);
    } else if (lexer_.Accept("host_allocated")) {
      buffer.home = Buffer::kHostAllocated;
    } else if (lexer_.Accept("host_result")) {
      buffer.home = Buffer::kHostResult;
    } else if (lexer_.Accept("folded")) {
      buffer.home = Buffer::kFolded;
    }
    buffer.is_staged = lexer_.Accept("staged");
    buffer.is_fixed = lexer_.Accept("fixed");
    if (lexer_.Accept("aliases")) buffer.alias = ParseBufferName();
    if (lexer_.Accept("slot")) buffer.slot = lexer_.Integer(0, kMaxIdInText);
    plan_.slot_count = std::max(plan_.slot_count, buffer.slot + 1);
  }

  int ParseBufferName() {
    if (!IsDeclared(NumberAfter('b', lexer_.Peek().text).value_or(INT32_MAX))) {
      lexer_.FailExpecting("a buffer declared above");
    }
    return ParseNumbered(lexer_, 'b', "a buffer");
  }

  std::vector<int> ParseBufferNames() {
    std::vector<int> buffers;
    lexer_.Expect("(");
    lexer_.List(")", [&] { buffers.push_back(ParseBufferName()); });
    return buffers;
  }

  View ParseView() {
    const Token name = lexer_.Peek();
    const int id = ParseBufferName();
    if (!lexer_.ok()) return {};
    const TensorType& whole = plan_.buffers[id].type;
    if (!lexer_.Accept("as")) return {id, whole.layout};
    TensorType type = ParseTensorType(lexer_, Symbols());
    if (type.dtype != whole.dtype || type.device != whole.device) {
      lexer_.Fail(name, "a view has its buffer's dtype and device");
    }
    return {id, std::move(type.layout)};
  }

  void ParseFault() {
    lexer_.Expect(absl::StrCat(plan_.faults.size()));
    lexer_.Expect(":");
    Fault& fault = plan_.faults.emplace_back();
    fault.code = ParseErrorCode(lexer_);
    fault.problem = lexer_.String();
    lexer_.Expect("limit");
    fault.limit = ParseExpr(lexer_, Symbols());
    fault.origin = ParseOrigin(lexer_);
  }

  // Passes tell origins apart by address, so equal ones share one.
  OriginRef Intern(const OriginRef& origin) {
    return origins_.try_emplace(OriginText(*origin), origin).first->second;
  }

  // Gives where the step starts, after its origins.
  Token ParseStep() {
    Step& step = plan_.steps.emplace_back();
    while (lexer_.Accept("origin")) {
      step.origins.push_back(Intern(ParseOrigin(lexer_)));
    }
    if (step.origins.empty())
      step.origins = {Intern(std::make_shared<Origin>())};
    const Token start = lexer_.Peek();
    if (lexer_.Sees("host_call") || lexer_.Sees("transfer") ||
        lexer_.Sees("guard")) {
      ParseCall(step);
    } else {
      ParseLaunch(step, start);
    }
    return start;
  }

  void ParseCall(Step& step) {
    if (lexer_.Accept("transfer")) {
      step.kind = Step::kTransfer;
    } else {
      step.kind =
          lexer_.Take().text == "guard" ? Step::kGuard : Step::kHostCall;
      if (step.kind == Step::kHostCall) step.host_id = lexer_.Integer();
      step.host_name = lexer_.String();
    }
    lexer_.Expect("(");
    lexer_.List(")", [&] {
      if (NumberAfter('b', lexer_.Peek().text)) {
        step.operands.emplace_back(ParseView());
      } else {
        step.operands.emplace_back(ParseExpr(lexer_, Symbols()));
      }
    });
    lexer_.Expect("->");
    step.results = ParseBufferNames();
  }

  void ParseLaunch(Step& step, const Token& start) {
    if (lexer_.Accept("launch")) {
      step.buffers = ParseBufferNames();
      if (lexer_.Accept("symbols"))
        step.symbols = ParseExprs(lexer_, Symbols());
      if (lexer_.Accept("faults")) {
        lexer_.Expect("(");
        lexer_.List(")", [&] {
          step.faults.push_back(lexer_.Integer(0, kMaxIdInText));
        });
      }
    }
    step.kernel = ParseKernel(lexer_, Symbols(), step.symbols);
    if (step.buffers.size() != step.kernel.buffers.size()) {
      lexer_.Fail(
          start, "a launch gives one buffer for each that its kernel declares");
    }
    if (!lexer_.ok()) return;
    for (const std::vector<int>& touched : {step.Reads(), step.Writes()}) {
      for (const int id : touched) {
        if (!IsDeclared(id)) {
          return lexer_.Fail(start, absl::StrCat("b", id, " is not declared"));
        }
        step.device = plan_.buffers[id].type.device;
      }
    }
  }

  Lexer lexer_;
  Plan plan_;
  absl::flat_hash_map<int, Expr> symbols_;
  absl::flat_hash_map<std::string, OriginRef> origins_;
  std::vector<bool> is_declared_;
};

}  // namespace

absl::StatusOr<Kernel> ParseKernel(absl::string_view text) {
  Lexer lexer(text);
  Kernel kernel = ParseKernel(
      lexer, [](absl::string_view) { return std::optional<Expr>(); });
  SIROCCO_RETURN_IF_ERROR(Finish(lexer));
  return kernel;
}

absl::StatusOr<Plan> ParsePlan(absl::string_view text) {
  return PlanParser(text).Parse();
}

absl::StatusOr<Compilation> ParseCompilation(absl::string_view text) {
  Compilation compilation;
  Lexer lexer(text);
  if (lexer.Sees("plan")) {
    SIROCCO_ASSIGN_OR_RETURN(compilation.plan, ParsePlan(text));
  } else if (lexer.Sees("graph")) {
    SIROCCO_ASSIGN_OR_RETURN(compilation.graph, ParseGraph(text));
  } else {
    lexer.FailExpecting("'graph' or 'plan'");
    return lexer.status();
  }
  return compilation;
}

}  // namespace sirocco
