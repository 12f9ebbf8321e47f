// The description of a kernel. Each has a file in kernels/cpu or kernels/cuda, beside its template.
#pragma once

#include "kernels/embedded.h"
#include "kernels/problem.h"
#include "passes/pass.h"

typedef struct {
#define X(field) const Dim *field;
    PROBLEM_FIELDS(X)
#undef X
} Problem;

// What a template or a library is told about one op.
typedef struct {
    Problem problem;          // each field is 1 at first
    Dims own;                 // the template's OWN_FIELDS, or the integers of a library call
    int batch_rank;           // how many leading axes of the operands `operand_at` takes a batch from
    const Dim *span;          // the columns that the tiles of `finish` divide, if not the problem's
    const Dim *scratch_bytes; // for each thread, if any
    bool shares_evenly;       // it wants one part for each thread
    const CpuTarget *cpu;     // given, on the host
    unsigned features;        // those of the CPU's that the template will use
} Binding;

typedef struct Source Source;

// A cost is a time, as a share of that of the plain loops that define the op. This is a tiled product's.
#define TILED_COST 0.125

struct KernelKind {
    const char *name;
    int devices;       // ON_CPU, ON_GPU or both
    const char *takes; // the blank-separated names of the core ops that it is offered
    const char *pass;  // the one that chooses it, if not the device's last selection
    // Where the kernel does not apply, it gives what irc_decline does. Null stands for 1.
    double (*cost)(Builder *b, const Op *op);
    // Packs the weights and replaces the op. If it declines after all, the next cheapest has its turn.
    irc_pattern *build;

    // The rest is for a kernel that is more than core ops.
    const OpKind *op;
    const Embedded *template;
    void (*describe)(const Op *op, Binding *binding); // on the host, or for a library
    void (*emit)(Source *s);                          // on a GPU: the text that calls its template

    // On the host, these two are optional. Whether a named operand may lie at this offset, in its own loops:
    bool (*takes_offset)(const Op *op, int operand, const Dim *offset);
    // For a kernel that can be a member of a group: the load by which it reads a named operand, in the result's loops
    // and any further ones; null for all of it, which rules the first operand's op out.
    const Expr *(*reading)(const Op *op, int operand);
};

static inline bool kernel_takes(const KernelKind *kernel, const Op *op) {
    return kernel->takes && text_is_one_of(op->name, kernel->takes);
}

// Gives each op the cheapest kernel that applies.
irc_pass select_kernels;
// The same, but it leaves the op unless the cheapest is one that names this pass.
irc_pass select_own_kernels;
// Whether selection is over for ops of this name, so that a new one would get no kernel.
bool is_past_selection(Module *module, const char *op_name);
// The `build` of a kernel that is the loops that define a product. The context, if any, is the reason to give.
irc_pattern replace_by_loops;
// The kernel that an op in its place stands for; null where its loops are generated.
const KernelKind *kernel_of(KernelKinds kernels, const Op *op);
Binding binding_of(const KernelKind *kernel, const Op *op, const CpuTarget *cpu);
