// The function of a kernel that is generated whole.
#include "codegen/host/loops.h"

void emit_loop_kernel(Emitter *e) {
    begin_kernel_function(e);
    const OpKind *kind = e->op->kind;
    if (kind == OP_CORE_MAP)
        emit_map(e, "body");
    else
        (kind == OP_CORE_REDUCE  ? emit_reduce
         : kind == OP_CORE_SCAN  ? emit_scan
         : kind == OP_CORE_SIEVE ? emit_sieve
                                 : emit_scatter)(e);
    LLVMBuildRet(e->builder, LLVMConstNull(value_type(e, DT_I32, 1)));
}
