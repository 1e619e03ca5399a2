// What reading makes of programs that no save would write.
#include "runtime/files/saved_program.h"

#include <algorithm>
#include <functional>
#include <random>

#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/files/byte_layout.h"
#include "runtime/files/placement.h"
#include "runtime/files/saved_file.h"
#include "symbolic/calls.h"
#include "symbolic/graph_parser.h"
#include "symbolic/ops.h"
#include "tests/runtime/scratch.h"
#include "tests/support/random_graph.h"

namespace sirocco {
namespace {

using ::testing::HasSubstr;

SavedProgram ProgramOf(Graph graph) {
  SavedProgram program;
  SavedVariant& variant = program.variants.emplace_back();
  for (int i = 0; i < std::ssize(graph.inputs); ++i) {
    variant.arguments.push_back({absl::StrCat("input ", i), i});
  }
  variant.graph = std::move(graph);
  variant.result.kind = ResultNode::kConstant;
  return program;
}

absl::StatusOr<SavedProgram> RoundTrip(const SavedProgram& program) {
  const absl::StatusOr<std::string> bytes = EncodeProgram(program);
  return bytes.ok() ? DecodeProgram(*bytes) : bytes.status();
}

// Whether each view lies in its root's storage, which is dense unless it is an
// input's. This uses no proof, only the values.
bool StaysInBounds(const Graph& graph, absl::Span<const int64_t> symbols) {
  const auto reach = [&](const TensorType& type) -> std::optional<ByteRange> {
    const auto shape = EvaluateAll(type.shape(), symbols);
    const auto strides = EvaluateAll(type.layout.strides, symbols);
    const auto offset = type.layout.offset.Evaluate(symbols);
    if (!shape.ok() || !strides.ok() || !offset) return std::nullopt;
    const auto range =
        BytesReached({nullptr, DType::kU8, {}, *shape, *strides});
    if (!range || range->end == 0) return range;
    return ByteRange{range->begin + *offset, range->end + *offset};
  };
  for (const Input& input : graph.inputs) {
    const auto* tensor = std::get_if<Tensor>(&input.value);
    if (tensor && !reach(graph.type(*tensor))) return true;  // No call fits.
  }
  for (const Statement& statement : graph.statements) {
    for (const Tensor result : statement.results) {
      const Layout& layout = graph.type(result).layout;
      const auto own = reach(graph.type(result));
      const auto root =
          graph.root(result) == result
              ? ByteRange{0, *layout.ElementCount().Evaluate(symbols)}
              : reach(graph.type(graph.root(result)));
      if (!own || !root) return false;
      if (own->begin == own->end) continue;
      if (own->begin < root->begin || own->end > root->end) return false;
    }
  }
  return true;
}

std::vector<int64_t> Hints(const Graph& graph) {
  std::vector<int64_t> hints;
  hints.reserve(graph.symbols.size());
  for (const Expr& symbol : graph.symbols) hints.push_back(symbol.Hint());
  return hints;
}

// Files name these, so none may be renamed or removed.
constexpr absl::string_view kOpsOfVersion1 = R"(
  abs:a acos:a acosh:a add:a,b amax:x,axes,keepdim amin:x,axes,keepdim and:a,b
  argmax:x,axis,keepdim argmin:x,axis,keepdim as_strided:x,shape,strides,offset
  asin:a asinh:a atan2:a,b atan:a atanh:a
  attention:query,key,value,scale,bias,causal cast:x,dtype ceil:a
  checked_div:a,b complex_pow:base_re,base_im,exponent_re,exponent_im
  concat:tensors,axis
  convolution:x,weight,bias,stride,padding,dilation,groups,size,tf32
  convolution_weight_gradient:x,gradient,size,stride,padding,dilation,groups,tf32
  copy_:x,source copysign:a,b cos:a cosh:a cumprod:x,axis cumsum:x,axis div:a,b
  eq:a,b erf:a erfc:a exp2:a exp:a expand:x,shape expect:x,problem expm1:a
  flip:x,axes floor:a floor_div:a,b fma:a,b,c fmod:a,b frexp:x frexp_exponent:a
  frexp_mantissa:a full:shape,value,dtype,device gamma:a gather:x,indices,wrap
  ge:a,b gelu:x gelu_tanh:x gt:a,b hypot:a,b index:x,indices iota:size,device
  isfinite:a isinf:a isnan:a layer_norm:x,axes,eps,weight,bias ldexp:a,b le:a,b
  lgamma:a libm_log2:a libm_pow:a,b log10:a log1p:a log2:a log:a
  log_softmax:x,axis lt:a,b
  matmul:a,b,bias,tf32,reduced_precision max:a,b
  max_pool:x,window,stride,padding,dilation,size mean:x,axes,keepdim min:a,b
  mod:a,b modf:x modf_fraction:a modf_whole:a mul:a,b ne:a,b neg:a not:a or:a,b
  permute:x,axes pow:a,b powi:a,b prod:x,axes,keepdim ravel:x,order relu:x
  remainder:a,b require:relation,a,b,problem reshape:x,shape,order
  rms_norm:x,axes,eps,weight round:a rsqrt:a
  scatter_:x,indices,values,accumulate,wrap,combine select:x,axis,index
  shift_left:a,b shift_right:a,b sigmoid:x silu:x sin:a sinh:a
  slice:x,axis,start,stop,step softmax:x,axis,safe sqrt:a squeeze:x,axes
  sub:a,b sum:x,axes,keepdim sum_pool:x,window,stride,padding,dilation,size
  tan:a tanh:a to_device:x,device
  transposed_convolution:x,weight,bias,stride,padding,dilation,groups,size,tf32
  trunc:a trunc_div:a,b unpool:x,window,stride,padding,dilation,size,positions
  unsqueeze:x,axis variance:x,axes,correction,keepdim view:x,shape,order
  where:a,b,c xor:a,b)";

TEST(SavedProgramTest, EveryOpOfVersion1IsStillThere) {
  for (const absl::string_view entry : absl::StrSplit(
           kOpsOfVersion1, absl::ByAnyChar(" \n"), absl::SkipEmpty())) {
    const std::vector<std::string> names =
        absl::StrSplit(entry, absl::ByAnyChar(":,"));
    const OpDef* op = FindOp(names[0]);
    ASSERT_NE(op, nullptr) << entry;
    std::vector<std::string> known = {names[0]};
    for (const Parameter& parameter : op->parameters) {
      // One that is new needs a default.
      if (!parameter.default_value ||
          std::ranges::count(names, std::string(parameter.name)) > 0) {
        known.emplace_back(parameter.name);
      }
    }
    EXPECT_THAT(known, testing::UnorderedElementsAreArray(names));
  }
}

bool CallsHost(const Graph& graph) {
  return std::ranges::any_of(graph.statements, [](const Statement& each) {
    return each.op->kind == OpKind::kHostCall;
  });
}

TEST(SavedProgramTest, RandomGraphsComeBackTheSame) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    auto made = MakeRandomGraph(seed, {});
    ASSERT_TRUE(made.ok());
    if (CallsHost(made->graph)) continue;
    auto read = RoundTrip(ProgramOf(made->graph));
    ASSERT_TRUE(read.ok()) << seed << ": " << read.status();
    Graph& graph = read->variants[0].graph;
    ASSERT_TRUE(Verify(graph).ok()) << seed;
    // Reading may add requirements of its own, but loses none.
    Graph merged{.requirements = made->graph.requirements};
    MergeRequirements(graph.requirements, merged);
    EXPECT_LE(merged.requirements.size(), graph.requirements.size()) << seed;
    graph.requirements = made->graph.requirements;
    ASSERT_EQ(ToString(graph), ToString(made->graph)) << seed;
  }
}

// Changes one of the integers in a graph's arguments and layouts.
void Tamper(Graph& graph, std::mt19937_64& random) {
  std::vector<Expr*> integers;
  for (Statement& statement : graph.statements) {
    for (Argument& argument : statement.arguments) {
      argument.ForEachLeaf([&](Argument& leaf) {
        if (auto* size = std::get_if<Expr>(&leaf.value))
          integers.push_back(size);
      });
    }
  }
  for (int id = 0; id < std::ssize(graph.tensors); ++id) {
    if (graph.root({id}).id != id) continue;
    Layout& layout = graph.tensors[id].type.layout;
    for (Expr& size : layout.shape) integers.push_back(&size);
    for (Expr& stride : layout.strides) integers.push_back(&stride);
  }
  if (integers.empty()) return;
  Expr& victim = *integers[random() % integers.size()];
  const Expr other = *integers[random() % integers.size()];
  const Expr changes[] = {victim + 1,
                          victim - 1,
                          -victim,
                          0,
                          other,
                          victim * other,
                          victim - other,
                          FloorDiv(victim, other),
                          victim + (int64_t{1} << 32),
                          victim * (int64_t{1} << 58),
                          SymbolRange::kNoMin,
                          SymbolRange::kNoMax};
  victim = changes[random() % std::size(changes)];
}

TEST(SavedProgramTest, ATamperedGraphIsRefusedOrStaysInBounds) {
  int refused = 0;
  int accepted = 0;
  for (uint64_t seed = 0; seed < 250; ++seed) {
    const auto made = MakeRandomGraph(seed, {});
    ASSERT_TRUE(made.ok());
    if (CallsHost(made->graph)) continue;
    std::mt19937_64 random(seed);
    for (int trial = 0; trial < 20; ++trial) {
      SavedProgram program = ProgramOf(made->graph);
      Tamper(program.variants[0].graph, random);
      const auto read = RoundTrip(program);
      const Graph* graph = read.ok() ? &read->variants[0].graph : nullptr;
      const auto requirements =
          graph ? RequirementsWithin(*graph, int64_t{1} << 40) : read.status();
      if (!requirements.ok() ||
          !CheckRequirements(*requirements, Hints(*graph)).ok()) {
        ++refused;
        continue;
      }
      ++accepted;
      ASSERT_TRUE(Verify(*graph).ok()) << seed << " " << trial;
      ASSERT_TRUE(StaysInBounds(*graph, Hints(*graph))) << ToString(*graph);
    }
  }
  EXPECT_GT(refused, 500);
  EXPECT_GT(accepted, 200);
}

class HostileProgramTest : public testing::Test {
 protected:
  HostileProgramTest()
      : program_(ProgramOf(*ParseGraph(R"(graph {
          n in 1..
          input %x: f32[n]
          input %w: f32[4]
          %v = as_strided(%w, [2], [1], 2)
          %y = neg(%x)
          return %v, %y })"))) {
    variant().arguments.pop_back();
    variant().held.push_back({1, 0});
    program_.weights.push_back({"w", "storage", 0, DType::kF32, {4}, {1}});
  }

  SavedVariant& variant() { return program_.variants[0]; }
  Graph& graph() { return variant().graph; }
  Argument& offset() { return graph().statements[0].arguments[3]; }

  absl::StatusOr<SavedFile> Read() const {
    const std::string bytes = *EncodeProgram(program_);
    const int64_t size = std::ssize(bytes);
    const StoredTensor tensors[] = {{kProgramTensor, DType::kU8, {size}, size},
                                    {"storage", DType::kF32, {4}, 16}};
    WriteFile(scratch_ / "file",
              *SafetensorsHeader({{kVersionKey, "1"}}, tensors) + bytes +
                  std::string(16, '\0'));
    return SavedFile::Read(scratch_ / "file");
  }

  // Reads the program as `change` leaves it, and then puts it back.
  std::string ErrorAfter(const std::function<void()>& change) {
    const SavedProgram original = program_;
    change();
    const absl::Status status = Read().status();
    program_ = original;
    return std::string(status.message());
  }

  SavedProgram program_;
  Scratch scratch_;
};

TEST_F(HostileProgramTest, WeightsStayInTheirStorage) {
  SavedWeight& weight = program_.weights[0];
  ASSERT_TRUE(Read().ok());
  const auto outside = HasSubstr("does not lie inside");
  for (const int64_t bytes : {int64_t{1}, int64_t{-1}, INT64_MAX, INT64_MIN}) {
    EXPECT_THAT(ErrorAfter([&] { weight.byte_offset = bytes; }), outside);
  }
  EXPECT_THAT(ErrorAfter([&] { weight.storage = "other"; }), outside);
  EXPECT_THAT(ErrorAfter([&] { weight.shape = {3}; }), HasSubstr("not f32[4]"));
  EXPECT_THAT(ErrorAfter([&] { weight.strides = {INT64_MAX}; }),
              HasSubstr("no valid layout"));
  EXPECT_THAT(ErrorAfter([&] { variant().held[0].weight = 1; }),
              HasSubstr("not f32[4]"));
}

TEST_F(HostileProgramTest, ViewsStayInTheirStorage) {
  EXPECT_THAT(ErrorAfter([&] { offset() = 3; }), HasSubstr("must end inside"));
  EXPECT_THAT(ErrorAfter([&] { offset() = -1; }),
              HasSubstr("must begin inside"));
  const Expr n = graph().symbols[0];
  offset() = Mod(Expr(7), n - 2);
  const auto file = Read();
  ASSERT_TRUE(file.ok());
  const auto check = [&](int64_t value) {
    return std::string(
        CheckRequirements(file->program.variants[0].graph.requirements, {value})
            .message());
  };
  EXPECT_EQ(check(5), "");
  EXPECT_THAT(check(6), HasSubstr("must end inside"));
  EXPECT_THAT(check(2), HasSubstr("divide by zero"));
}

TEST_F(HostileProgramTest, EachInputIsFilledOnce) {
  EXPECT_THAT(ErrorAfter([&] { variant().held.clear(); }),
              HasSubstr("nothing fills the input 'w'"));
  EXPECT_THAT(ErrorAfter([&] { variant().held[0].input = 0; }),
              HasSubstr("filled twice"));
  EXPECT_THAT(ErrorAfter([&] { variant().arguments[0].input = 2; }),
              HasSubstr("no input 2"));
  EXPECT_THAT(ErrorAfter([&] { variant().arguments[0].is_real = true; }),
              HasSubstr("f64 of rank 0"));
  EXPECT_THAT(ErrorAfter([&] { variant().result = {.output = 2}; }),
              HasSubstr("no output 2"));
}

TEST_F(HostileProgramTest, NamesWhatItDoesNotKnow) {
  OpDef op = *FindOp("neg");
  const auto use_op = [&] { graph().statements[1].op = &op; };
  op.parameters[0].name = "novel";
  EXPECT_THAT(ErrorAfter(use_op),
              HasSubstr("no neg with the parameter 'novel'"));
  op.name = "teleport";
  EXPECT_THAT(ErrorAfter(use_op), HasSubstr("no op 'teleport'; a newer one"));
  op.name = "host_call";
  EXPECT_THAT(ErrorAfter(use_op), HasSubstr("may not hold the op host_call"));
}

TEST_F(HostileProgramTest, AnAbsentArgumentTakesItsDefault) {
  program_ = ProgramOf(*ParseGraph(
      "graph { input %x: f32[2] %y = sum(%x, [0], true) return %y }"));
  graph().statements[0].arguments[2] = {};
  const auto read = RoundTrip(program_);
  ASSERT_TRUE(read.ok());
  EXPECT_FALSE(read->variants[0].graph.statements[0].Get<bool>("keepdim"));
}

TEST_F(HostileProgramTest, SmallFilesCannotAskForMuchWork) {
  EXPECT_THAT(ErrorAfter([&] {
                Expr size = graph().symbols[0];
                for (int i = 0; i < 14; ++i) {
                  size = RawAtom(Atom::kMax, size - 50, 50 - size);
                }
                offset() = size;
              }),
              HasSubstr("too large"));
  EXPECT_THAT(ErrorAfter([&] {
                ResultNode* node = &variant().result;
                for (int i = 0; i < 40; ++i) {
                  node->kind = ResultNode::kList;
                  node = &node->items.emplace_back();
                }
              }),
              HasSubstr("limit is 32"));
  // Counting each of these up from 1 would make 2^60 terms.
  Expr product = 1;
  for (int id = 1; id <= 60; ++id) {
    product *= graph().symbols.emplace_back(Expr::Symbol(id, {.min = 1}));
  }
  offset() = product - graph().symbols[1];
  EXPECT_TRUE(Read().ok());
  EXPECT_THAT(ErrorAfter([&] {
                graph().statements[0].arguments[1] =
                    Argument::List(1000, product * product);
              }),
              HasSubstr("too large for so short a program"));
  // Long division would not end in years.
  Expr power = 1;
  Expr sum = 0;
  for (int id = 1; id <= 60; ++id) {
    power *= graph().symbols[1];
    sum += graph().symbols[id];
  }
  offset() = RawAtom(Atom::kMod, power, sum);
  EXPECT_TRUE(Read().ok());

  const auto huge = ParseGraph(
      "graph { %x = full([2097152,1048576], 0, u8) %y = neg(%x) return %y }");
  EXPECT_THAT(
      std::string(
          RequirementsWithin(*huge, int64_t{1} << 40).status().message()),
      HasSubstr("too many elements"));
}

}  // namespace
}  // namespace sirocco
