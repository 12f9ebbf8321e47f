// Matmul through cuBLASLt and conv and recurrent layers through cuDNN.
//
// Each library is opened with dlopen when it is first needed. The CUDA context must be current in every call.
#pragma once

#include "runtime/cuda/driver.h"

// out[batch] = x[batch] * y[batch], all dense and row-major: [rows, depth] by [depth, columns].
typedef struct {
    int64_t batches, rows, depth, columns;
} MatmulSizes;

// x is [images, height, width, groups * depth], the filter [columns, window_height, window_width, depth], and the
// result [images, out_height, out_width, columns]. Padding at the far ends is whatever the result's extents need.
typedef struct {
    int64_t images, height, width, out_height, out_width, groups, depth, columns, window_height, window_width;
    int64_t stride_y, stride_x, dilation_y, dilation_x, pad_top, pad_left;
} ConvSizes;

// One layer in one direction. x is [steps, rows, inputs], and the state [1 or 2, rows, hidden]: h, and for an LSTM then
// c. The result is [steps + 1, rows, hidden]: each step's h, and then the final c, or else h. The weights lie end to
// end: for the input [gates * hidden, inputs], for the state [gates * hidden, hidden], and a bias for each.
typedef struct {
    int64_t cell; // 0 to 3: relu, tanh, LSTM, GRU
    int64_t steps, rows, inputs, hidden;
} RnnSizes;

// Every extent is at least 1. There is no padding between the fields, so problems compare with memcmp.
typedef struct {
    int64_t kind, precision;                  // a CallKind and a CallPrecision
    int64_t has_bias, has_residual, has_relu; // relu(out + bias[column] + residual)
    union {
        ConvSizes conv;
        MatmulSizes matmul;
        RnnSizes rnn;
    };
} LibraryProblem;

static inline int64_t element_bytes(const LibraryProblem *problem) { return problem->precision >= CALL_F16 ? 2 : 4; }
static inline bool has_epilogue(const LibraryProblem *problem) {
    return problem->has_bias || problem->has_residual || problem->has_relu;
}

typedef struct Libraries Libraries;
typedef struct LibraryPlan LibraryPlan;

// The plans for a problem stand in one order, the likeliest to be fast first. A place in it names the same plan on any
// GPU of one kind, under one version of the library and one limit on the workspace.
typedef struct {
    int from;               // the first place to consider
    bool may_compile;       // to take an engine that runs NVRTC for each new shape, for about a second
    size_t workspace_limit; // an RNN takes its plan whatever that needs
} PlanTerms;

typedef struct {
    size_t from, to, bytes;
} WeightPiece;

enum { MAX_WEIGHT_PIECES = 16 };
typedef struct {
    int place;
    bool finishes; // it applies the epilogue; otherwise the caller applies all of it
    bool was_compiled;
    size_t workspace_bytes;
    // With pieces, the call takes its weights in a layout of the library's own, which copying each piece makes. That
    // layout does not depend on the sizes of x.
    size_t packed_bytes;
    int piece_count;
    WeightPiece pieces[MAX_WEIGHT_PIECES];
} PlanFacts;

// The error is set unless the call was made. Another plan may serve where one has declined.
typedef enum { CALL_MADE, CALL_DECLINED, CALL_FAILED } CallOutcome;

// Null only if memory runs out. Stream `i` gets handles of its own when it is first used.
Libraries *irc_libraries_create(const Driver *driver, const CUstream *streams, int stream_count);
// No work of theirs may be pending, and every plan must have been released.
void irc_libraries_destroy(Libraries *libraries);
// 0 after an error.
size_t irc_library_version(Libraries *libraries, CallKind kind, irc_error *error);

// The first plan that meets the terms. It does all that may allocate or take long, and readies `stream`, so that
// running the plan can be captured in a graph. Equal problems share one plan. Released plans are kept up to a bound, so
// none of them may have work pending.
LibraryPlan *irc_library_acquire(Libraries *libraries, const LibraryProblem *problem, PlanTerms terms, int stream,
                                 irc_error *error);
void irc_library_release(LibraryPlan *plan);
const PlanFacts *irc_plan_facts(const LibraryPlan *plan);

// All are aligned to 256 bytes, and 0 where the call has none. The workspace is the stream's own. An RNN has a state,
// and as `lengths` an i32 for each row that holds the number of steps.
typedef struct {
    CUdeviceptr x, weights, bias, out, workspace, state, lengths, residual;
} LibraryOperands;

// Queues the work on the stream.
bool irc_library_run(Libraries *libraries, LibraryPlan *plan, int stream, LibraryOperands operands, irc_error *error);
