// Sirocco's C interface for saved programs (.sir) and safetensors files.
//
// The conventions and the compatibility rule of c_api.h hold here too.
#pragma once

#include "sirocco/c_tracer.h"

#ifdef __cplusplus
extern "C" {
#endif

// Tensors with names.

typedef struct sirocco_named_tensor {
  const char* name;
  DLTensor tensor;  // With strides.
} sirocco_named_tensor;

// It owns all that it points to.
typedef struct sirocco_tensors {
  const sirocco_named_tensor* items;
  size_t count;
} sirocco_tensors;

void sirocco_tensors_free(sirocco_tensors* tensors);

// Maps the file, and gives its tensors in the order in which they lie. Writing
// to them leaves the file as it is.
sirocco_status* sirocco_safetensors_read(const char* path,
                                         sirocco_tensors** tensors);
// The tensors are in CPU memory, with any strides. In this function and in
// those that save, a failure leaves whatever was at `path` as it was.
sirocco_status* sirocco_safetensors_write(const char* path,
                                          const sirocco_named_tensor* tensors,
                                          size_t count);

// The structure of a call's result, for hosts that have more than tensors.

typedef enum sirocco_node_kind {
  SIROCCO_NODE_TENSOR,
  SIROCCO_NODE_NUMBER,  // A tensor of rank 0 that stands for its value.
  SIROCCO_NODE_CONSTANT,
  SIROCCO_NODE_TUPLE,
  SIROCCO_NODE_LIST,
  // The items of the following kinds have keys.
  SIROCCO_NODE_MAP,
  SIROCCO_NODE_NAMED_TUPLE,
  SIROCCO_NODE_OBJECT,  // Its items are attributes.
  SIROCCO_NODE_RECORD,  // Its items are found by key, attribute or position.
  // Only for saving: the input at the position `output`, as one more output.
  SIROCCO_NODE_INPUT,
} sirocco_node_kind;

// In this file, a constant is none, a bool, a fixed integer, a real, a dtype, a
// device, text or an empty list.
typedef struct sirocco_node {
  sirocco_node_kind kind;
  sirocco_argument key;  // A constant, and text outside of a map.
  int32_t output;        // A tensor's or number's position in the outputs.
  sirocco_argument constant;
  const char* type_name;  // Only for display. It may be null.
  const struct sirocco_node* items;
  size_t item_count;
} sirocco_node;

// Saving. A file is a list of variants, each one graph with its guards.

typedef enum sirocco_role {
  SIROCCO_ROLE_ARGUMENT,  // A call passes this tensor or integer.
  SIROCCO_ROLE_REAL,      // A call passes a real for this f64 tensor of rank 0.
  SIROCCO_ROLE_WEIGHT,    // The file holds this tensor or integer.
  SIROCCO_ROLE_CONSTANT,  // The variant serves only this value of an argument.
} sirocco_role;

typedef struct sirocco_binding {
  sirocco_role role;
  // What nests has a path, such as "cache.0.keys". With null, the input's name.
  const char* name;
  // The position among the graph's inputs, unless this is a constant. Arguments
  // that share an input must be passed the same value. The position after the
  // last adds an input that no statement reads, of the type of `weight`.
  int32_t input;
  sirocco_value weight;
  sirocco_argument constant;
} sirocco_binding;

typedef struct sirocco_variant {
  // The graph is that of whichever is not null. It may make no host call.
  const sirocco_program* program;
  const sirocco_callable* callable;
  // An input that has no binding is an argument under its own name.
  const sirocco_binding* bindings;
  size_t binding_count;
  // With null, the result is the only output, or else a tuple of them.
  const sirocco_node* result;
} sirocco_variant;

// Any pointer in it may be null.
typedef struct sirocco_save_options {
  // The names of the arguments that a call may pass by position, in order.
  const char* const* parameters;
  size_t parameter_count;
  // Constants with keywords: the values of arguments that a call leaves out.
  sirocco_argument_list defaults;
  // One for each output, for the variants that give no `result`.
  const char* const* output_names;
  size_t output_name_count;
  sirocco_writer coverage;  // Gets the sizes and branches that the file covers.
} sirocco_save_options;

// Weights that share memory are stored once. `options` may be null.
sirocco_status* sirocco_save(sirocco_runtime* runtime, const char* path,
                             const sirocco_variant* variants, size_t count,
                             const sirocco_save_options* options);
// Saves the variants that the function has now, with their weights. A value
// that was read at a break becomes a guard.
sirocco_status* sirocco_function_save(const sirocco_function* function,
                                      const char* path,
                                      const sirocco_save_options* options);

// Models, which are loaded files. Many threads may call one at once.

typedef struct sirocco_model sirocco_model;

typedef struct sirocco_load_options {
  const DLDevice* device;  // Where to run. With null, where it was recorded.
  // Arguments and outputs are in CPU memory, wherever the model runs.
  bool cpu_arguments;
  // The most elements that any tensor of a call may have. 0 means 2^40.
  int64_t max_elements;
} sirocco_load_options;

// Checks the whole program and maps the weights. A variant compiles when a call
// first fits it. `options` may be null. A model may outlive its runtime.
sirocco_status* sirocco_load(sirocco_runtime* runtime, const char* path,
                             const sirocco_load_options* options,
                             sirocco_model** model);
void sirocco_model_free(sirocco_model* model);

// A size or an integer. Guards may leave out some values of its range.
typedef struct sirocco_extent {
  int64_t min;
  int64_t max;
  int64_t example;  // As it was recorded.
} sirocco_extent;

// An input or output.
typedef struct sirocco_port {
  const char* name;
  const char* type;  // For display, such as "i64[s0,s1]".
  bool is_tensor;    // A real is an f64 tensor of rank 0.
  sirocco_extent integer;
  DLDataType dtype;
  DLDevice device;
  int32_t rank;
  const sirocco_extent* shape;
  bool is_written;  // Whether a call changes this input in place.
} sirocco_port;

typedef struct sirocco_variant_info {
  const sirocco_port* inputs;
  size_t input_count;
  const sirocco_port* outputs;
  size_t output_count;
  sirocco_node result;
} sirocco_variant_info;

typedef struct sirocco_model_info {
  int32_t version;       // Of the format.
  const char* coverage;  // As in sirocco_save_options.
  // The inputs of all variants, as sirocco_model_call takes them by position.
  const char* const* input_names;
  size_t input_count;
  const char* const* parameters;  // As in sirocco_save_options.
  size_t parameter_count;
  const sirocco_variant_info* variants;  // One or more.
  size_t variant_count;
} sirocco_model_info;

// It lasts as long as the model.
const sirocco_model_info* sirocco_model_describe(const sirocco_model* model);
// Compiles a variant if no call has yet, for sirocco_explain. The caller frees
// the program.
sirocco_status* sirocco_model_program(const sirocco_model* model,
                                      size_t variant,
                                      sirocco_program** program);

typedef struct sirocco_model_argument {
  const char* name;  // Null to go by position.
  sirocco_value value;
  const sirocco_argument* constant;  // Passed instead, unless it is null.
} sirocco_model_argument;

// Runs the first variant that fits, and sets `variant`, which may be null. If
// none does, the error says what each expected. A tensor that is only read may
// have any strides. A constant that all variants share may be left out, and an
// integer serves for a bool. Owners and offsets are ignored. An output that is
// a view of an argument points into that memory.
sirocco_status* sirocco_model_call(const sirocco_model* model,
                                   const sirocco_model_argument* arguments,
                                   size_t count, sirocco_tensors** outputs,
                                   size_t* variant);
// The same for a host as in sirocco_program_run. Constants must be passed as
// they were recorded. `variant` is set before the outputs are delivered.
sirocco_status* sirocco_model_run(const sirocco_model* model,
                                  const sirocco_model_argument* arguments,
                                  size_t count, const sirocco_host* host,
                                  size_t* variant);

#ifdef __cplusplus
}  // extern "C"
#endif
