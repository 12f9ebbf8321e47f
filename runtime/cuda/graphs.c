// A segment as a CUDA graph. New sizes and addresses are written into its nodes, so one graph serves every shape for
// which the libraries' problems are the same.
#include "runtime/cuda/device.h"

#include <stdlib.h>
#include <string.h>

void irc_destroy_graph(Gpu *gpu, Graph *graph) {
    if (graph->executable)
        gpu->driver.cuGraphExecDestroy(graph->executable);
    if (graph->source)
        gpu->driver.cuGraphDestroy(graph->source);
    graph->executable = NULL, graph->source = NULL;
}

// Into a new graph, or into a loop's `body`. Null if that fails for any reason.
static CUgraph capture(Gpu *gpu, CUstream stream, CUgraph body, bool (*queue)(void *work), void *work) {
    const Driver *cu = &gpu->driver;
    const CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    CUgraph graph = NULL;
    if (body ? cu->cuStreamBeginCaptureToGraph(stream, body, NULL, NULL, 0, mode)
             : cu->cuStreamBeginCapture(stream, mode))
        return NULL;
    bool ok = queue(work);
    ok &= cu->cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS; // also after a failure, to free the streams
    if (!ok && graph && !body)
        cu->cuGraphDestroy(graph);
    return ok ? graph : NULL;
}

static bool instantiate(Gpu *gpu, Graph *graph) {
    return graph->source &&
           gpu->driver.cuGraphInstantiateWithFlags(&graph->executable, graph->source, 0) == CUDA_SUCCESS;
}

Graph irc_capture(Gpu *gpu, CUstream stream, bool (*queue)(void *work), void *work) {
    Graph graph = {.source = gpu->uses_graphs ? capture(gpu, stream, NULL, queue, work) : NULL};
    if (!instantiate(gpu, &graph))
        irc_destroy_graph(gpu, &graph);
    return graph;
}

static bool queue_for_capture(void *work) { return irc_queue_segment(work, &(irc_error){0}); }

// The graph is one node, which runs its body until the last kernel of that says to stop.
static bool capture_loop(Queueing *queueing, Graph *graph) {
    Gpu *gpu = queueing->context->gpu;
    const Driver *cu = &gpu->driver;
    CUgraphNodeParams loop;
    memset(&loop, 0, sizeof loop);
    loop.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
    loop.conditional.type = CU_GRAPH_COND_TYPE_WHILE, loop.conditional.size = 1, loop.conditional.ctx = gpu->context;
    if ((!gpu->repeat_turn && cu->cuModuleGetFunction(&gpu->repeat_turn, gpu->module, "repeat_turn")) ||
        cu->cuGraphCreate(&graph->source, 0) ||
        cu->cuGraphConditionalHandleCreate(&loop.conditional.handle, graph->source, gpu->context, 1,
                                           CU_GRAPH_COND_ASSIGN_DEFAULT) ||
        cu->cuGraphAddNode(&(CUgraphNode){0}, graph->source, NULL, NULL, 0, &loop))
        return false;
    graph->condition = loop.conditional.handle;
    return capture(gpu, gpu->streams[0], loop.conditional.phGraph_out[0], queue_for_capture, queueing);
}

bool irc_capture_segment(irc_context *context, Instance *instance, const Key *key) {
    Gpu *gpu = context->gpu;
    Graph *graph = &instance->graph;
    irc_destroy_graph(gpu, graph);
    Queueing queueing = {context, instance, true, graph->nodes};
    bool ok = (is_turn(instance->segment)
                   ? capture_loop(&queueing, graph)
                   : (graph->source = capture(gpu, gpu->streams[0], NULL, queue_for_capture, &queueing)) != NULL) &&
              instantiate(gpu, graph);
    if (ok)
        memcpy(graph->values, key->values, key->value_count * sizeof(int64_t));
    else
        irc_destroy_graph(gpu, graph);
    return ok;
}

// Only a library knows the nodes of its calls, so those are captured again.
static bool update_whole(irc_context *context, Instance *instance) {
    Gpu *gpu = context->gpu;
    CUgraph anew = is_turn(instance->segment) ? NULL
                                              : capture(gpu, gpu->streams[0], NULL, queue_for_capture,
                                                        &(Queueing){context, instance, true, NULL});
    if (!anew)
        return false;
    bool ok = !gpu->driver.cuGraphExecUpdate(instance->graph.executable, anew, &(CUgraphExecUpdateResultInfo){0});
    gpu->driver.cuGraphDestroy(anew);
    return ok;
}

static bool update_kernel(Gpu *gpu, const Graph *graph, CUgraphNode node, KernelCall call) {
    CUDA_KERNEL_NODE_PARAMS params = {call.function, call.blocks, 1, 1,
                                      call.threads,  1,           1, .kernelParams = gpu->pointers};
    return !gpu->driver.cuGraphExecKernelNodeSetParams(graph->executable, node, &params);
}

static bool update_copy(irc_context *context, const Graph *graph, CUgraphNode node, const FileInstruction *in) {
    SlotState to = context->slots[in->a], from = context->slots[in->b];
    CUDA_MEMCPY3D copy = {.WidthInBytes = (size_t)context->registers[in->c], .Height = 1, .Depth = 1};
    if (from.on_gpu)
        copy.srcMemoryType = CU_MEMORYTYPE_DEVICE, copy.srcDevice = address(from.data);
    else
        copy.srcMemoryType = CU_MEMORYTYPE_HOST, copy.srcHost = from.data;
    if (to.on_gpu)
        copy.dstMemoryType = CU_MEMORYTYPE_DEVICE, copy.dstDevice = address(to.data);
    else
        copy.dstMemoryType = CU_MEMORYTYPE_HOST, copy.dstHost = to.data;
    return !context->gpu->driver.cuGraphExecMemcpyNodeSetParams(graph->executable, node, &copy, context->gpu->context);
}

static bool has_changed(const Instance *instance, const Key *key, size_t index) {
    size_t start = key->starts[index];
    return memcmp(instance->graph.values + start, key->values + start,
                  (key->starts[index + 1] - start) * sizeof(int64_t)) != 0;
}

static bool update_nodes(irc_context *context, const Instance *instance, const Key *key) {
    const Graph *graph = &instance->graph;
    const CUgraphNode *node = graph->nodes;
    bool ok = true;
    for (size_t i = 0; ok && i < instance->segment->a; i++) {
        const FileInstruction *in = &instance->segment[i + 1];
        int64_t count = irc_node_count(context, in);
        if (is_condition(context, instance->segment, in)) {
            ok = !has_changed(instance, key, i) || update_kernel(context->gpu, graph, graph->nodes[key->node_count - 1],
                                                                 irc_repeat_call(context, graph, in));
            continue;
        }
        for (int64_t phase = 0; ok && phase < count && has_changed(instance, key, i); phase++)
            ok = in->opcode == OPCODE_GPU_COPY
                     ? update_copy(context, graph, *node, in)
                     : update_kernel(context->gpu, graph, node[phase], irc_kernel_call(context, in, phase));
        node += count;
    }
    return ok;
}

bool irc_update_graph(irc_context *context, Instance *instance, const Key *key) {
    bool has_moved_calls = false;
    if (!memcmp(instance->graph.values, key->values, key->value_count * sizeof(int64_t)))
        return true;
    for (size_t i = 0; i < instance->segment->a; i++)
        has_moved_calls |= instance->segment[i + 1].opcode == OPCODE_CALL && has_changed(instance, key, i);
    if (!(has_moved_calls ? update_whole(context, instance) : update_nodes(context, instance, key)))
        return false;
    memcpy(instance->graph.values, key->values, key->value_count * sizeof(int64_t));
    return true;
}
