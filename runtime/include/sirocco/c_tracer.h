// Sirocco's C interface for traced functions: the host runs its own code once
// against a tracer, and later calls replay what that recorded.
//
// The conventions and the compatibility rule of c_api.h hold here too.
#pragma once

#include "sirocco/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sirocco_tracer sirocco_tracer;

// What a host lends to a runtime.

// Any function may be null, but `allocate` and `free` go together, as do the
// last two, which are as in sirocco_host. `free` runs on whichever thread drops
// the last use of the memory, and the rest on the thread that makes a call.
typedef struct sirocco_services {
  void* context;  // Must outlive every function, callable and output.
  // Memory for outputs and for what lives across a break or a host op, aligned
  // to 64 bytes. Device memory is for use on `stream`.
  sirocco_status* (*allocate)(void* context, DLDevice device, size_t bytes,
                              void** data);
  void (*free)(void* context, DLDevice device, void* data);
  sirocco_status* (*stream)(void* context, int32_t device_index, void** stream);
  int32_t (*thread_count)(void* context);
  void (*parallel)(void* context, void (*worker)(void* job, int32_t index),
                   void* job);
} sirocco_services;

// Serves the functions and callables that are made from now on.
sirocco_status* sirocco_runtime_set_services(sirocco_runtime* runtime,
                                             const sirocco_services* services);

enum { SIROCCO_MAX_RESULTS = 16 };

// An op that the host computes. In this struct and those below, `destroy` may
// be null; it is called once when nothing will use `context` again, even if
// the function that was given the struct failed.
typedef struct sirocco_op {
  const char* name;
  size_t result_count;  // At most SIROCCO_MAX_RESULTS.
  void* context;
  // The type rule: given tensors and integers, sets each result's dtype,
  // device, rank and shape. Results are row-major.
  sirocco_status* (*infer)(void* context, sirocco_tracer* tracer,
                           sirocco_argument_list operands,
                           sirocco_tensor_type* results);
  // Fills the results, and neither writes nor keeps an operand. It runs once in
  // each call, in program order, on the calling thread.
  sirocco_status* (*run)(void* context, const sirocco_value* operands,
                         size_t operand_count, const sirocco_value* results);
  void (*destroy)(void* context);
} sirocco_op;

// `id`, which may be null, gets the op's number for sirocco_builder_host_call.
sirocco_status* sirocco_runtime_add_op(sirocco_runtime* runtime,
                                       const sirocco_op* op, int64_t* id);

// A mode that statements are recorded under: "no_grad", "autocast" with a
// dtype, either with false to turn it off, or one of the host's.
typedef struct sirocco_context {
  const char* type;
  sirocco_argument value;  // None, or a constant that is not a list.
} sirocco_context;

typedef struct sirocco_effects {
  bool stop_gradient;
  bool fast_math;
  // What the op's float operands are first cast to, unless its `bits` is 0.
  DLDataType float_dtype;
} sirocco_effects;

typedef struct sirocco_context_type {
  const char* name;
  void* context;
  // Changes the effects that outer contexts have on one statement. It may be
  // asked again, on any thread, and must give the same answer. It may be null.
  sirocco_status* (*apply)(void* context, const sirocco_argument* value,
                           const char* op, sirocco_effects* effects);
  void (*destroy)(void* context);
} sirocco_context_type;

sirocco_status* sirocco_runtime_add_context_type(
    sirocco_runtime* runtime, const sirocco_context_type* type);

// Weights: memory of the host's that a function uses without being passed it.
// Nothing is copied, and each call reads it afresh.

typedef struct sirocco_weight sirocco_weight;

sirocco_status* sirocco_weight_new(const char* name, const DLTensor* tensor,
                                   sirocco_weight** weight);
// Points the weight at other memory. A change of dtype, device or layout makes
// functions record again. Neither this nor sirocco_weight_free may overlap a
// call that uses the weight.
sirocco_status* sirocco_weight_set(sirocco_weight* weight,
                                   const DLTensor* tensor);
// Functions that used the weight record again on their next call.
void sirocco_weight_free(sirocco_weight* weight);

// Traced functions, which many threads may call at once.

typedef struct sirocco_function sirocco_function;

typedef struct sirocco_function_options {
  const char* name;
  size_t output_count;
  size_t max_variants;  // The least recently used is dropped. 0 means 64.
  bool fast_math;
  void* context;
  // Records the function on `tracer`, which lasts until it returns, and sets
  // `outputs`. The arguments are tensors and sizes. It runs only when no
  // variant fits a call, on one thread at a time, and what it records must
  // depend on nothing but what it learns from the tracer.
  sirocco_status* (*body)(void* context, sirocco_tracer* tracer,
                          sirocco_argument_list arguments,
                          sirocco_tensor* outputs);
  void (*destroy)(void* context);
} sirocco_function_options;

typedef struct sirocco_function_stats {
  int64_t recordings;  // Runs of the body.
  int64_t variants;    // Kept now.
} sirocco_function_stats;

// A function may outlive its runtime.
sirocco_status* sirocco_function_new(sirocco_runtime* runtime,
                                     const sirocco_function_options* options,
                                     sirocco_function** function);
void sirocco_function_free(sirocco_function* function);
// Calls the function under `contexts`, outermost first. The arguments' owners
// and offsets are ignored. On success the caller owns `output_count` tensors,
// and calls each one's deleter. An output that is a view of an argument or a
// weight points into that memory.
sirocco_status* sirocco_function_call(sirocco_function* function,
                                      const sirocco_value* arguments,
                                      size_t count,
                                      const sirocco_context* contexts,
                                      size_t context_count,
                                      DLManagedTensorVersioned** outputs);
sirocco_function_stats sirocco_function_get_stats(
    const sirocco_function* function);
// Writes the graphs of the variant that was used last.
sirocco_status* sirocco_function_print(const sirocco_function* function,
                                       sirocco_writer output);

// Callables: a builder's graph, compiled on its first call. Graphs of the same
// structure share one program, through a bounded cache in the runtime.

typedef struct sirocco_callable sirocco_callable;

// With a null `builder` and no outputs, the callable does nothing and gives
// nothing. It may outlive its runtime.
sirocco_status* sirocco_callable_new(sirocco_runtime* runtime,
                                     const sirocco_builder* builder,
                                     const sirocco_tensor* outputs,
                                     size_t output_count,
                                     sirocco_callable** callable);
void sirocco_callable_free(sirocco_callable* callable);
// Counts the ops, those of nested graphs included. It compiles nothing.
size_t sirocco_callable_operation_count(const sirocco_callable* callable);
// As sirocco_function_call.
sirocco_status* sirocco_callable_call(sirocco_callable* callable,
                                      const sirocco_value* arguments,
                                      size_t count,
                                      DLManagedTensorVersioned** outputs);

// Tracers. A function that fails records nothing, and tracing may go on. Only a
// failure while reading a value is final.

typedef enum sirocco_call_kind {
  SIROCCO_CALL_API,
  SIROCCO_CALL_METHOD,   // The first argument is a tensor, the receiver.
  SIROCCO_CALL_HOST_OP,  // The arguments are tensors and sizes.
} sirocco_call_kind;

// A place in the host's source. `file` may be null.
typedef struct sirocco_place {
  const char* file;
  int32_t line;
} sirocco_place;

// Tensors that last until the tracer is next used.
typedef struct sirocco_results {
  const sirocco_tensor* tensors;
  size_t count;
} sirocco_results;

// Besides the op table there is contiguous(x), which copies x unless it is
// row-major.
sirocco_status* sirocco_trace_call(sirocco_tracer* tracer,
                                   sirocco_call_kind kind, const char* op,
                                   sirocco_argument_list arguments,
                                   sirocco_place place,
                                   sirocco_results* results);
sirocco_status* sirocco_trace_call_graph(sirocco_tracer* tracer,
                                         const sirocco_callable* graph,
                                         sirocco_argument_list arguments,
                                         sirocco_place place,
                                         sirocco_results* results);
// Runs another function's body on this tracer. Recursion is an error. Of the
// tensors that the body makes, only its outputs outlast it.
sirocco_status* sirocco_trace_call_function(sirocco_tracer* tracer,
                                            const sirocco_function* function,
                                            sirocco_argument_list arguments,
                                            sirocco_place place,
                                            sirocco_results* results);
sirocco_status* sirocco_trace_weight(sirocco_tracer* tracer,
                                     const sirocco_weight* weight,
                                     sirocco_tensor* tensor);
// Says that the host is done with a tensor. Each one that is not released must
// be stored at the next break, which hinders fusion.
void sirocco_trace_release(sirocco_tracer* tracer, sirocco_tensor tensor);

// Scopes nest, and sirocco_trace_leave closes the innermost. What is recorded
// inside a layer becomes one statement that calls it.
sirocco_status* sirocco_trace_enter_layer(sirocco_tracer* tracer,
                                          const char* name,
                                          sirocco_place place);
sirocco_status* sirocco_trace_enter_context(sirocco_tracer* tracer,
                                            const sirocco_context* context);
sirocco_status* sirocco_trace_leave(sirocco_tracer* tracer);
// Whether a context of this type is in force. If so, gives the innermost one's
// value, which lasts as long as that context.
bool sirocco_trace_find_context(const sirocco_tracer* tracer, const char* type,
                                sirocco_argument* value);

// Sizes may be symbolic, so this adds no guard. `stop_gradient` may be null.
sirocco_status* sirocco_trace_describe(sirocco_tracer* tracer,
                                       sirocco_tensor tensor,
                                       sirocco_tensor_type* type,
                                       bool* stop_gradient);
// `tracer` may be null if both sizes are constants.
sirocco_status* sirocco_trace_size_apply(sirocco_tracer* tracer,
                                         sirocco_size_op op, sirocco_size a,
                                         sirocco_size b, sirocco_size* size);

// Each of the following answers becomes a guard of the variant.

typedef enum sirocco_relation {
  SIROCCO_EQUAL,
  SIROCCO_AT_MOST,
} sirocco_relation;

sirocco_status* sirocco_trace_size_value(sirocco_tracer* tracer,
                                         sirocco_size size, int64_t* value);
sirocco_status* sirocco_trace_size_compare(sirocco_tracer* tracer,
                                           sirocco_relation relation,
                                           sirocco_size a, sirocco_size b,
                                           bool* holds);
// Breaks the graph: what is pending compiles and runs, and the elements are
// copied to `data` in row-major order. `bytes` must be their size.
sirocco_status* sirocco_trace_read(sirocco_tracer* tracer,
                                   sirocco_tensor tensor, void* data,
                                   size_t bytes);

#ifdef __cplusplus
}  // extern "C"
#endif
