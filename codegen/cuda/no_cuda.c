// Stands for codegen/cuda in a build without it.
#include "codegen/codegen.h"

const char *why_no_gpu_code(void) {
    return "this irc was built without CUDA; install the CUDA 13 toolkit and cuDNN 9, and build it again";
}

bool compile_gpu_code(const Plan *plan, Architectures architectures, Progress *progress, Code *code) {
    return error_in_file(plan->module, "irc", "%s", why_no_gpu_code());
}
