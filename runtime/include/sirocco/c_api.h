// Sirocco's C interface: record a graph, compile it, and run it.
//
// There is no global state. A function that can fail returns a status, which is
// null on success and which the caller frees otherwise. Pointers must not be
// null unless a comment allows it, and nothing that an argument points to is
// kept after the function returns. A builder belongs to one thread at a time;
// runtimes and programs may be shared.
//
// Compatibility: within one major version, no function, struct or enumerator is
// removed or changes its layout or meaning. A minor version only adds new ones.
// So a host runs with any library of its major version and at least its minor.
// While the major version is 0, each minor version counts as a major one.
#pragma once

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { SIROCCO_ABI_MAJOR = 0, SIROCCO_ABI_MINOR = 1 };

// Whether this library serves a host that was built with that version.
bool sirocco_abi_supports(int32_t major, int32_t minor);

// Statuses.

typedef struct sirocco_status sirocco_status;

typedef enum sirocco_code {
  SIROCCO_OK = 0,
  SIROCCO_MISMATCH = 1,  // The graph was recorded for other calls.
  SIROCCO_INVALID_ARGUMENT = 3,
  SIROCCO_NOT_FOUND = 5,
  SIROCCO_RESOURCE_EXHAUSTED = 8,
  SIROCCO_FAILED_PRECONDITION = 9,
  SIROCCO_ABORTED = 10,
  SIROCCO_OUT_OF_RANGE = 11,  // An index in a tensor.
  SIROCCO_UNIMPLEMENTED = 12,
  SIROCCO_INTERNAL = 13,
  SIROCCO_UNAVAILABLE = 14,
} sirocco_code;

// For a host's callbacks to report a failure. Never gives null.
sirocco_status* sirocco_status_new(sirocco_code code, const char* message);
// These three accept null.
sirocco_code sirocco_status_code(const sirocco_status* status);
const char* sirocco_status_message(const sirocco_status* status);
void sirocco_status_free(sirocco_status* status);

// Runtimes, which own devices and caches.

typedef struct sirocco_runtime sirocco_runtime;

typedef struct sirocco_runtime_options {
  // Where to look for libdevice, ahead of the CUDA toolkit's usual places: the
  // file, its folder, a toolkit's root or a folder of Python packages.
  const char* const* libdevice_paths;
  size_t libdevice_path_count;
} sirocco_runtime_options;

// Running totals.
typedef struct sirocco_stats {
  int64_t recordings;
  int64_t graphs_compiled;
  int64_t kernels_compiled;
  int64_t disk_hits;
  int64_t kernel_launches;
  int64_t host_calls;
  int64_t breaks;
} sirocco_stats;

// `options` may be null. No device is opened until a graph needs it.
sirocco_status* sirocco_runtime_new(const sirocco_runtime_options* options,
                                    sirocco_runtime** runtime);
// Programs may outlive their runtime.
void sirocco_runtime_free(sirocco_runtime* runtime);
sirocco_stats sirocco_runtime_stats(const sirocco_runtime* runtime);
// Sizes the threads that serve hosts which bring none. By default there is one
// for each CPU that the process may use. It fails once they have started.
sirocco_status* sirocco_runtime_set_thread_count(sirocco_runtime* runtime,
                                                 int32_t count);
// Whether SIROCCO_DISABLE asked hosts to run their own code instead.
bool sirocco_runtime_disabled(const sirocco_runtime* runtime);

// Builders, which record graphs.

typedef struct sirocco_builder sirocco_builder;

sirocco_status* sirocco_builder_new(const char* name, bool fast_math,
                                    sirocco_builder** builder);
void sirocco_builder_free(sirocco_builder* builder);

// An integer that is fixed during a call: `constant` if `id` is 0, or else one
// of the builder's expressions. Equal expressions have equal ids.
typedef struct sirocco_size {
  int64_t constant;
  int32_t id;
} sirocco_size;

typedef enum sirocco_size_op {
  SIROCCO_SIZE_ADD,
  SIROCCO_SIZE_SUB,
  SIROCCO_SIZE_MUL,
  SIROCCO_SIZE_FLOOR_DIV,  // These two need a positive divisor.
  SIROCCO_SIZE_MOD,
  SIROCCO_SIZE_MIN,
  SIROCCO_SIZE_MAX,
} sirocco_size_op;

// The graph serves every value from `min` to `max`, and `hint` is a typical
// one. A symbol must stand alone as an input's size or stride, or as an integer
// input.
sirocco_status* sirocco_size_symbol(sirocco_builder* builder, int64_t min,
                                    int64_t max, int64_t hint,
                                    sirocco_size* size);
sirocco_status* sirocco_size_apply(sirocco_builder* builder, sirocco_size_op op,
                                   sirocco_size a, sirocco_size b,
                                   sirocco_size* size);
// The value with every symbol at its hint.
sirocco_status* sirocco_size_hint(const sirocco_builder* builder,
                                  sirocco_size size, int64_t* hint);

enum { SIROCCO_MAX_RANK = 16 };

typedef struct sirocco_tensor_type {
  DLDataType dtype;
  DLDevice device;
  int32_t rank;
  sirocco_size shape[SIROCCO_MAX_RANK];
  sirocco_size strides[SIROCCO_MAX_RANK];  // In elements.
} sirocco_tensor_type;

// A tensor of the graph being recorded. Later tensors have greater numbers.
typedef int32_t sirocco_tensor;

typedef struct sirocco_tensor_info {
  sirocco_tensor_type type;
  sirocco_tensor root;  // Owns the storage: the tensor itself, unless a view.
  sirocco_size offset;  // In elements from the root's first.
} sirocco_tensor_info;

typedef enum sirocco_argument_kind {
  SIROCCO_ARGUMENT_NONE,
  SIROCCO_ARGUMENT_TENSOR,
  SIROCCO_ARGUMENT_BOOL,
  SIROCCO_ARGUMENT_SIZE,  // Any integer.
  SIROCCO_ARGUMENT_REAL,
  SIROCCO_ARGUMENT_DTYPE,
  SIROCCO_ARGUMENT_DEVICE,
  SIROCCO_ARGUMENT_TEXT,
  SIROCCO_ARGUMENT_LIST,
} sirocco_argument_kind;

typedef struct sirocco_argument sirocco_argument;

typedef struct sirocco_argument_list {
  const sirocco_argument* items;
  size_t count;
} sirocco_argument_list;

struct sirocco_argument {
  sirocco_argument_kind kind;
  const char* keyword;  // The parameter's name, or null to go by position.
  union {
    sirocco_tensor tensor;
    bool flag;
    sirocco_size size;
    double real;
    DLDataType dtype;
    DLDevice device;
    const char* text;
    sirocco_argument_list list;
  };
};

// Where statements come from, for errors and explanations. Text may be null.
typedef struct sirocco_origin {
  const char* op;     // The host's name for the call.
  const char* layer;  // Such as "encoder.layer.0.output".
  const char* file;
  int32_t line;
} sirocco_origin;

// Inputs with the same non-negative `overlap_group` may share memory.
sirocco_status* sirocco_builder_add_input(sirocco_builder* builder,
                                          const char* name,
                                          const sirocco_tensor_type* type,
                                          int32_t overlap_group,
                                          sirocco_tensor* tensor);
sirocco_status* sirocco_builder_add_integer_input(sirocco_builder* builder,
                                                  const char* name,
                                                  sirocco_size value);
// Promises that, while the program lives, a tensor given for `input` at one
// address always holds the same values. What follows from such inputs alone is
// then worked out by the first call, and kept.
sirocco_status* sirocco_builder_fix_input(sirocco_builder* builder,
                                          sirocco_tensor input);
// Applies to the statements recorded from now on.
sirocco_status* sirocco_builder_set_origin(sirocco_builder* builder,
                                           const sirocco_origin* origin);
// Appends a statement, or fails and leaves the graph as it was. `*results`
// lasts until the builder is next used.
sirocco_status* sirocco_builder_call(sirocco_builder* builder, const char* op,
                                     sirocco_argument_list arguments,
                                     const sirocco_tensor** results,
                                     size_t* result_count);
// Appends a statement that calls sirocco_host::call with `id`. The operands are
// tensors and integers, and the results' types are dense.
sirocco_status* sirocco_builder_host_call(sirocco_builder* builder, int64_t id,
                                          const char* name,
                                          sirocco_argument_list operands,
                                          const sirocco_tensor_type* types,
                                          size_t result_count,
                                          sirocco_tensor* results);
sirocco_status* sirocco_builder_describe(sirocco_builder* builder,
                                         sirocco_tensor tensor,
                                         sirocco_tensor_info* info);

// Programs, which are compiled graphs.

typedef struct sirocco_program sirocco_program;

// The outputs are tensors and integers. The builder is left as it was.
sirocco_status* sirocco_compile(sirocco_runtime* runtime,
                                const sirocco_builder* builder,
                                sirocco_argument_list outputs,
                                sirocco_program** program);
void sirocco_program_free(sirocco_program* program);

// A tensor or an integer, as a call passes it. It owns nothing.
typedef struct sirocco_value {
  bool is_tensor;
  int64_t integer;
  DLTensor tensor;  // With strides.
  // The host's handle for the tensor whose storage this is, and how many
  // elements after that tensor's first one this one starts.
  void* owner;
  int64_t offset;
} sirocco_value;

// What a call needs from its caller. Every function is called on the calling
// thread with `context`, and a status that it returns ends the call and becomes
// Sirocco's to free. `call`, `stream` and the last two may be null.
typedef struct sirocco_host {
  void* context;
  // Given a dtype, device and dense layout, sets the data (aligned to 64 bytes)
  // and the owner. Device memory is for use on `stream`.
  sirocco_status* (*allocate)(void* context, sirocco_value* value);
  // Drops the reference that `allocate` or `call` handed over.
  void (*release)(void* context, void* owner);
  // Runs a host call. Each result arrives with the dtype, device and layout
  // that it must have; the host sets the data and the owner, to memory that
  // nothing else writes. On failure no reference is handed over.
  sirocco_status* (*call)(void* context, int64_t id,
                          const sirocco_value* operands, size_t operand_count,
                          sirocco_value* results, size_t result_count);
  // Delivers the outputs. A tensor is a layout over an input's or an
  // allocation's owner, to which the host takes its own reference.
  sirocco_status* (*deliver)(void* context, const sirocco_value* outputs,
                             size_t count);
  // Gives the caller's current CUstream. Without it, the default stream.
  sirocco_status* (*stream)(void* context, int32_t device_index, void** stream);
  int32_t (*thread_count)(void* context);
  // Runs `worker` on the calling thread and on up to thread_count - 1 others,
  // each with its own index below thread_count, and returns when all have. Long
  // CPU work always runs inside this. Without it, the runtime's own threads.
  void (*parallel)(void* context, void (*worker)(void* job, int32_t index),
                   void* job);
} sirocco_host;

// Nothing is written unless the arguments fit the graph. If an input that the
// graph writes overlaps another outside its group, the call is refused with
// SIROCCO_FAILED_PRECONDITION.
sirocco_status* sirocco_program_run(const sirocco_program* program,
                                    const sirocco_value* arguments,
                                    size_t count, const sirocco_host* host);
// The same, for a host that chooses among programs: arguments that do not fit,
// in whatever way, give SIROCCO_MISMATCH as a failed guard does.
sirocco_status* sirocco_program_try(const sirocco_program* program,
                                    const sirocco_value* arguments,
                                    size_t count, const sirocco_host* host);

// Passes, rewrite rules and events. These functions may be called while other
// threads compile; a compile keeps the rules and passes that it started with.

// Takes text in one or more pieces, which are not null-terminated.
typedef struct sirocco_writer {
  void* context;
  void (*write)(void* context, const char* text, size_t size);
} sirocco_writer;

// `stage` is "before-inference" or "after-inference", and `pattern` is text
// such as "add(%x, neg(%y)) => sub(%x, %y)".
sirocco_status* sirocco_runtime_add_rule(sirocco_runtime* runtime,
                                         const char* name, const char* stage,
                                         const char* pattern);

// In this struct and in sirocco_listener, the callback runs on whichever
// threads compile. `destroy` may be null; it is called once when nothing will
// use `context` again, even if adding failed.
typedef struct sirocco_pass {
  const char* name;
  // The pass of the pipeline that this one follows. With null, it runs only
  // where sirocco_run_passes names it.
  const char* after;
  void* context;
  // Given a graph or plan as text, writes its replacement, with the same inputs
  // and outputs, or writes nothing to leave it alone.
  sirocco_status* (*run)(void* context, const char* text,
                         sirocco_writer output);
  void (*destroy)(void* context);
} sirocco_pass;

sirocco_status* sirocco_runtime_add_pass(sirocco_runtime* runtime,
                                         const sirocco_pass* pass);

// The start or end of a span of work.
typedef struct sirocco_event {
  const char* kind;  // "pipeline", "pass" or "kernel".
  const char* name;
  const char* graph;  // Its name.
  const char* flags;
  const char* types;  // Of the graph's inputs.
  bool is_end;
  bool failed;     // Only at an end.
  double seconds;  // Since the start.
} sirocco_event;

typedef struct sirocco_listener {
  const char* kind;  // Of the events that it wants, or null for all.
  void* context;
  void (*notify)(void* context, const sirocco_event* event);
  void (*destroy)(void* context);
} sirocco_listener;

// `id` may be null. A span that has started still reports its end to a listener
// that is removed.
sirocco_status* sirocco_runtime_add_listener(sirocco_runtime* runtime,
                                             const sirocco_listener* listener,
                                             int64_t* id);
void sirocco_runtime_remove_listener(sirocco_runtime* runtime, int64_t id);

// Writes a table of the passes, and then the pipeline.
sirocco_status* sirocco_list_passes(sirocco_runtime* runtime,
                                    sirocco_writer output);

// Any pointer in it may be null.
typedef struct sirocco_pass_options {
  // A comma list, which may be empty. By default, the whole pipeline.
  const char* passes;
  bool generate_code;      // Also compiles the resulting plan's kernels.
  sirocco_writer timings;  // Gets a table of times and of the rules' hits.
  sirocco_writer trace;    // Gets a Chrome trace, even if a pass fails.
} sirocco_pass_options;

// Runs passes on the text of a graph or plan. `options` may be null.
sirocco_status* sirocco_run_passes(sirocco_runtime* runtime, const char* text,
                                   size_t size,
                                   const sirocco_pass_options* options,
                                   sirocco_writer output);

// Explanations of what was compiled.

typedef struct sirocco_kernel_report {
  const char* name;
  DLDevice device;
  int32_t launches;            // Steps of the plan that run it.
  const char* const* origins;  // The calls fused into the first of them.
  size_t origin_count;
  const char* source;  // Kernel IR.
  const char* code;    // Assembly or PTX.
} sirocco_kernel_report;

typedef struct sirocco_explanation {
  const char* graph;  // Statement IR, as recorded.
  const char* plan;
  const sirocco_kernel_report* kernels;
  size_t kernel_count;
  const char* const* host_calls;
  size_t host_call_count;
} sirocco_explanation;

// With a `device`, which may be null and need not be in the machine, explains
// the program as if all of it were there.
sirocco_status* sirocco_explain(sirocco_runtime* runtime,
                                const sirocco_program* program,
                                const DLDevice* device,
                                sirocco_explanation** explanation);
void sirocco_explanation_free(sirocco_explanation* explanation);

#ifdef __cplusplus
}  // extern "C"
#endif
