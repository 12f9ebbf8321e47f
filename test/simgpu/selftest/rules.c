// Each check can fail. A scenario runs in a process of its own, once keeping a rule and once breaking it.
#include "test/simgpu/selftest/common.h"
#include "test/simgpu/standin.h"

#include <sys/wait.h>
#include <unistd.h>

enum { BYTES = 1024 };

static const char source[] =
    "#define KERNEL extern \"C\" __global__ void\n"
    "KERNEL next(int *out, long long, const int *in, long long) { out[threadIdx.x] = in[threadIdx.x] + 1; }\n"
    "KERNEL count(int *out, long long) { atomicAdd(out, 1); }\n"
    "KERNEL flip(int *out, long long, long long wait, long long writers) {\n"
    "  __shared__ int s[256]; if (threadIdx.x < writers) s[threadIdx.x] = out[threadIdx.x];\n"
    "  if (wait) __syncthreads();\n"
    "  out[threadIdx.x] = s[255 - threadIdx.x]; }\n"
    "KERNEL square(float *out, long long, long long lanes, long long start) {\n"
    "  __shared__ __align__(32) int s[256]; s[threadIdx.x] = 0; __syncthreads();\n"
    "  int x[8]; float sums[8] = {};\n"
    "  if (threadIdx.x < lanes) {\n"
    "    __hmma_m16n16k16_ld_a(x, s + start, 16, 0); __hmma_m16n16k16_mma_f32f32(sums, x, x, sums, 0, 0);\n"
    "    __hmma_m16n16k16_st_c_f32(out, sums, 16, 0); } }\n";

static char *ptx;
static CUmodule module;
static CUstream first, second;
static CUevent event;
static CUdeviceptr a, b, c; // neighbours in one allocation; only `a` has been written
static int *pinned;

static void set_up(void) {
    open_context();
    OK(cuModuleLoadData(&module, ptx));
    OK(cuStreamCreate(&first, CU_STREAM_NON_BLOCKING));
    OK(cuStreamCreate(&second, CU_STREAM_NON_BLOCKING));
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuMemAlloc(&a, 3 * (size_t)BYTES));
    OK(cuMemHostAlloc((void **)&pinned, BYTES, 0));
    b = a + BYTES;
    c = b + BYTES;
    OK(cuMemsetD8Async(a, 0, BYTES, first));
    OK(cuStreamSynchronize(first));
}

static void next(CUdeviceptr out, CUdeviceptr in, CUstream stream) {
    LAUNCH(module, "next", 1, stream, out, BYTES, in, BYTES);
}

static void order(CUstream earlier, CUstream later) {
    cuEventRecord(event, earlier);
    cuStreamWaitEvent(later, event, 0);
}

static void begin_capture(void) { OK(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)); }

static CUgraphExec end_capture(void) {
    CUgraph graph;
    CUgraphExec executable = NULL;
    if (cuStreamEndCapture(first, &graph) == CUDA_SUCCESS) {
        OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
        OK(cuGraphDestroy(graph));
    }
    return executable;
}

static void short_tensor(bool bad) { LAUNCH(module, "next", 1, first, b, BYTES - 4 * bad, a, BYTES); }
static void tensor_past_allocation(bool bad) { LAUNCH(module, "next", 1, first, c, BYTES + bad, a, BYTES); }
static void odd_address(bool bad) { next(b + (bad ? 2 : 4), a, first); }
static void unwritten_input(bool bad) { next(b, bad ? c : a, first); }
static void unwritten_copy(bool bad) { cuMemcpyDtoHAsync(pinned, a + bad, BYTES, first); }
static void missing_barrier(bool bad) { LAUNCH(module, "flip", 1, first, a, BYTES, !bad, 256); }
static void unwritten_shared(bool bad) { LAUNCH(module, "flip", 1, first, a, BYTES, 1, 256 - bad); }
static void empty_grid(bool bad) { LAUNCH(module, "count", !bad, first, a, BYTES); }

static void missing_wait(bool bad) {
    next(b, a, first);
    if (!bad)
        order(first, second);
    next(a, b, second);
}

static void wait_before_record(bool bad) {
    next(b, a, first);
    if (bad)
        cuStreamWaitEvent(second, event, 0);
    cuEventRecord(event, first);
    if (!bad)
        cuStreamWaitEvent(second, event, 0);
    next(b, a, second);
}

static void atomics(bool bad) {
    LAUNCH(module, "count", 1, first, a, BYTES);
    if (bad)
        next(b, a, second);
    LAUNCH(module, "count", 1, second, a, BYTES);
}

static void pinned_race(bool bad) {
    cuMemcpyDtoHAsync(pinned, a, BYTES, first);
    cuMemcpyHtoDAsync(b, pinned, BYTES, bad ? second : first);
}

static void do_nothing(const void *context, void *const *data) { (void)context, (void)data; }

static void scratch_is_undefined(bool bad) {
    simgpu_enqueue(first, "library", &(SimRange){a, BYTES, bad ? SIM_SCRATCH : SIM_WRITE}, 1, do_nothing, NULL, 0);
    next(b, a, first);
}

static void early_free(bool bad) {
    next(b, a, first);
    if (!bad)
        cuStreamSynchronize(first);
    cuMemFree(a);
}

static void unload_under_graph(bool bad) {
    begin_capture();
    next(b, a, first);
    CUgraphExec executable = end_capture();
    OK(cuGraphLaunch(executable, first));
    if (!bad)
        OK(cuStreamSynchronize(first));
    cuModuleUnload(module);
}

static void stale_graph(bool bad) {
    CUdeviceptr other;
    OK(cuMemAlloc(&other, BYTES));
    begin_capture();
    next(b, a, first);
    CUgraphExec executable = end_capture();
    OK(cuMemFree(bad ? a : other));
    cuGraphLaunch(executable, first);
    cuStreamSynchronize(first);
}

static void divided_warp(bool bad) {
    LAUNCH(module, "square", 1, first, b, BYTES, bad ? 16 : 32, 0);
    cuStreamSynchronize(first);
}

static void misaligned_matrix(bool bad) {
    LAUNCH(module, "square", 1, first, b, BYTES, 32, bad ? 4 : 8);
    cuStreamSynchronize(first);
}

static void missing_edge(bool bad) {
    begin_capture();
    order(first, second);
    next(b, a, first);
    if (!bad)
        order(first, second);
    next(a, b, second);
    order(second, first);
    CUgraphExec executable = end_capture();
    OK(cuGraphLaunch(executable, first));
    OK(cuGraphLaunch(executable, first));
    OK(cuMemcpyDtoHAsync(pinned, a, BYTES, first));
    assert_int_not_equal(pinned[7], 4); // nothing runs before a wait
    if (cuStreamSynchronize(first) == CUDA_SUCCESS)
        assert_int_equal(pinned[7], 4);
}

static void unjoined_stream(bool bad) {
    begin_capture();
    order(first, second);
    next(b, a, second);
    if (!bad)
        order(second, first);
    end_capture();
}

static void allocation_in_capture(bool bad) {
    begin_capture();
    if (!bad)
        end_capture();
    cuMemAlloc(&c, BYTES);
}

static void pageable_in_capture(bool bad) {
    begin_capture();
    cuMemcpyHtoDAsync(b, bad ? (const void *)source : pinned, 16, first);
    end_capture();
}

static void wait_outside_capture(bool bad) {
    begin_capture();
    order(bad ? second : first, first);
    end_capture();
}

static void no_context(bool bad) {
    if (bad)
        cuCtxPopCurrent(NULL);
    cuMemAlloc(&c, BYTES);
}

static void stale_handle(bool bad) {
    if (bad)
        cuEventDestroy(event);
    cuEventRecord(event, first);
}

static void unknown_instruction(bool bad) {
    char text[256];
    snprintf(text, sizeof text, ".version 9.0\n.target sm_75\n.address_size 64\n.entry k() { %s; }",
             bad ? "pmevent 1" : "ret");
    cuModuleLoadData(&module, text);
}

static void refused_images(bool bad) {
    assert_int_equal(cuModuleLoadData(&module, "\177ELF"), CUDA_ERROR_NO_BINARY_FOR_GPU);
    assert_int_equal(cuModuleLoadData(&module, ".version 9.0 .target sm_120 .address_size 64"), CUDA_ERROR_INVALID_PTX);
    assert_int_equal(cuMemAlloc(&c, 17ull << 30), CUDA_ERROR_OUT_OF_MEMORY);
    cuMemAlloc(&c, !bad);
}

typedef struct {
    void (*play)(bool bad);
    const char *words;
} Scenario;

// Gives the exit status, and what was printed.
static int run_child(const Scenario *scenario, bool bad, const char *seed, const char *failure, char *output,
                     size_t bytes) {
    FILE *log = must_have(tmpfile());
    fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (!child) {
        dup2(fileno(log), STDERR_FILENO);
        setenv("CMOCKA_TEST_ABORT", "1", true);
        setenv("SIMGPU_SEED", seed, true);
        setenv("SIMGPU_FAIL", failure, true);
        set_up();
        scenario->play(bad);
        exit(cuStreamSynchronize(first) != CUDA_SUCCESS || cuStreamSynchronize(second) != CUDA_SUCCESS);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    OK(fseek(log, 0, SEEK_SET));
    output[fread(output, 1, bytes - 1, log)] = 0;
    fclose(log);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void check_scenario(void **state) {
    const Scenario *scenario = *state;
    char output[2048];
    for (char seed[] = "1"; *seed <= '4'; ++*seed) {
        if (run_child(scenario, false, seed, "", output, sizeof output) != 0 || *output)
            fail_msg("keeping the rule gives: %s", output);
        int status = run_child(scenario, true, seed, "", output, sizeof output);
        if (status != 1 || strncmp(output, "simgpu: ", 8) != 0 || !strstr(output, scenario->words))
            fail_msg("breaking the rule gives status %d and: %s", status, output);
    }
}

static void requested_failure(void **state) {
    (void)state;
    char output[256];
    const Scenario scenario = {.play = unwritten_input};
    assert_int_equal(run_child(&scenario, false, "1", "cuStreamSynchronize:2", output, sizeof output), 1);
    assert_string_equal(output, "simgpu: failing cuStreamSynchronize\n");
    assert_int_equal(run_child(&scenario, false, "1", "cuStreamSynchronize:4", output, sizeof output), 0);
}

#define SCENARIO(play, words)                                                                                          \
    {                                                                                                                  \
        .name = #play, .test_func = check_scenario, .initial_state = &(Scenario) { play, words }                       \
    }

int main(void) {
    ptx = compile_to_ptx(source, 75);
    const struct CMUnitTest tests[] = {
        SCENARIO(short_tensor, "out of bounds"),
        SCENARIO(tensor_past_allocation, "out of bounds"),
        SCENARIO(odd_address, "misaligned"),
        SCENARIO(unwritten_input, "unwritten"),
        SCENARIO(unwritten_copy, "unwritten"),
        SCENARIO(unwritten_shared, "unwritten"),
        SCENARIO(scratch_is_undefined, "unwritten"),
        SCENARIO(missing_barrier, "shared memory"),
        SCENARIO(missing_wait, "race"),
        SCENARIO(wait_before_record, "race"),
        SCENARIO(atomics, "race"),
        SCENARIO(pinned_race, "race"),
        SCENARIO(missing_edge, "race"),
        SCENARIO(early_free, "still uses"),
        SCENARIO(unload_under_graph, "still uses"),
        SCENARIO(stale_graph, "has been released"),
        SCENARIO(divided_warp, "wmma waits"),
        SCENARIO(misaligned_matrix, "misaligned"),
        SCENARIO(unjoined_stream, "capture"),
        SCENARIO(allocation_in_capture, "capture"),
        SCENARIO(pageable_in_capture, "capture"),
        SCENARIO(wait_outside_capture, "capture"),
        SCENARIO(empty_grid, "limits"),
        SCENARIO(no_context, "no current context"),
        SCENARIO(stale_handle, "destroyed"),
        SCENARIO(unknown_instruction, "'pmevent'"),
        SCENARIO(refused_images, "0 bytes"),
        cmocka_unit_test(requested_failure),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    free(ptx);
    return failures;
}
