// Traces a function through the C interface, and calls it at several sizes.
#include <sirocco/c_tracer.h>
#include <stdio.h>
#include <stdlib.h>

enum { kColumns = 4, kMaxRows = 5 };

#define TRY(call)                        \
  do {                                   \
    sirocco_status* failure = (call);    \
    if (failure != NULL) return failure; \
  } while (0)

// Records op(a, b), and gives its result as an argument for the next op.
static sirocco_status* Record(sirocco_tracer* tracer, const char* op,
                              sirocco_argument a, sirocco_argument b, int line,
                              sirocco_argument* result) {
  const sirocco_argument items[] = {a, b};
  sirocco_results results;
  TRY(sirocco_trace_call(tracer, SIROCCO_CALL_API, op,
                         (sirocco_argument_list){items, 2},
                         (sirocco_place){__FILE__, line}, &results));
  *result =
      (sirocco_argument){SIROCCO_ARGUMENT_TENSOR, .tensor = results.tensors[0]};
  return NULL;
}

// x * scale + 1, where `context` is the weight `scale`.
static sirocco_status* Body(void* context, sirocco_tracer* tracer,
                            sirocco_argument_list arguments,
                            sirocco_tensor* outputs) {
  const sirocco_argument one = {SIROCCO_ARGUMENT_REAL, .real = 1};
  sirocco_argument scale = {.kind = SIROCCO_ARGUMENT_TENSOR};
  sirocco_argument y;
  TRY(sirocco_trace_weight(tracer, context, &scale.tensor));
  TRY(Record(tracer, "mul", arguments.items[0], scale, __LINE__, &y));
  TRY(Record(tracer, "add", y, one, __LINE__, &y));
  outputs[0] = y.tensor;
  return NULL;
}

static DLTensor Floats(float* data, int rank, int64_t* shape,
                       int64_t* strides) {
  return (DLTensor){data,  {kDLCPU, 0}, rank, {kDLFloat, 32, 1},
                    shape, strides,     0};
}

static sirocco_status* CallAndCheck(sirocco_function* function, int rows,
                                    const float* scale) {
  float x[kMaxRows * kColumns];
  for (int i = 0; i < rows * kColumns; ++i) x[i] = (float)i;
  int64_t shape[] = {rows, kColumns};
  int64_t strides[] = {kColumns, 1};
  const sirocco_value argument = {true, .tensor = Floats(x, 2, shape, strides)};
  DLManagedTensorVersioned* output = NULL;
  TRY(sirocco_function_call(function, &argument, 1, NULL, 0, &output));
  const float* y = output->dl_tensor.data;
  bool is_right = output->dl_tensor.shape[0] == rows;
  for (int i = 0; is_right && i < rows * kColumns; ++i) {
    is_right = y[i] == x[i] * scale[i % kColumns] + 1;
  }
  output->deleter(output);
  return is_right ? NULL : sirocco_status_new(SIROCCO_INTERNAL, "wrong answer");
}

static sirocco_status* Run(sirocco_runtime** runtime, sirocco_weight** weight,
                           sirocco_function** function) {
  float scale[kColumns] = {1, 2, 3, 4};
  int64_t size = kColumns;
  int64_t stride = 1;
  const DLTensor tensor = Floats(scale, 1, &size, &stride);
  TRY(sirocco_runtime_new(NULL, runtime));
  TRY(sirocco_weight_new("scale", &tensor, weight));
  const sirocco_function_options options = {.name = "scale_rows",
                                            .output_count = 1,
                                            .context = *weight,
                                            .body = Body};
  TRY(sirocco_function_new(*runtime, &options, function));
  for (int rows = 1; rows <= kMaxRows; ++rows) {
    TRY(CallAndCheck(*function, rows, scale));
    scale[0] += 1;  // The next call sees this.
  }
  // Once static, and once for every number of rows.
  if (sirocco_function_get_stats(*function).recordings != 2) {
    return sirocco_status_new(SIROCCO_INTERNAL, "expected two recordings");
  }
  printf("%d sizes from 2 recordings: all right\n", kMaxRows);
  return NULL;
}

int main(void) {
  if (!sirocco_abi_supports(SIROCCO_ABI_MAJOR, SIROCCO_ABI_MINOR)) {
    fputs("the library does not have this header's version\n", stderr);
    return EXIT_FAILURE;
  }
  sirocco_runtime* runtime = NULL;
  sirocco_weight* weight = NULL;
  sirocco_function* function = NULL;
  sirocco_status* status = Run(&runtime, &weight, &function);
  const bool failed = status != NULL;
  if (failed) fprintf(stderr, "%s\n", sirocco_status_message(status));
  sirocco_status_free(status);
  sirocco_function_free(function);
  sirocco_weight_free(weight);
  sirocco_runtime_free(runtime);
  return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
