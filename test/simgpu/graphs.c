// Graphs, once streams.c has captured their nodes: launching them, updating them, and loops.
#include "test/simgpu/driver.h"

// What is launched. An update changes an executable's copy, and a launch takes a copy of that.
typedef struct {
    uint64_t condition; // where the nodes are a loop's body, the handle by which they go on
    uint32_t count;
    Operation *nodes[];
} Work;

struct CUgraphExec_st {
    Handle handle;
    CUgraph source; // whose nodes name this one's
    Work *work;
    Clock last_launch;
};

static uint64_t condition_count;
static struct {
    uint64_t handle;
    bool value;
} running;

CUgraph create_graph(void) { return create_handle(KIND_GRAPH, sizeof(struct CUgraph_st)); }

void destroy_graph(CUgraph graph) {
    for (uint32_t i = 0; i < graph->node_count; i++)
        let_go_of_operation(graph->nodes[i]);
    free(graph->nodes);
    if (graph->body)
        destroy_graph(graph->body);
    destroy_handle(&graph->handle);
}

static Work *copy_work(uint64_t condition, Operation *const *nodes, uint32_t count) {
    Work *work = zeroed(1, sizeof *work + count * sizeof(Operation *));
    *work = (Work){condition, count};
    for (uint32_t i = 0; i < count; i++)
        (work->nodes[i] = nodes[i])->holders++;
    return work;
}

static void let_go_of_work(void *payload) {
    Work *work = payload;
    for (uint32_t i = 0; i < work->count; i++)
        let_go_of_operation(work->nodes[i]);
}

void set_condition(uint64_t handle, bool value) {
    if (handle != running.handle)
        broken_rule(CUDA_ERROR_LAUNCH_FAILED, "a kernel sets a condition that is not of its graph");
    running.value = value;
}

static void run_graph(const Execution *execution, void *payload) {
    const Work *work = payload;
    uint32_t turn = 0;
    statistics.graph_launches++;
    running.handle = work->condition, running.value = work->condition != 0;
    do
        run_nodes(execution->outer, work->nodes, work->count, turn++);
    while (running.value && !has_failed() && !has_deferred_fault());
    running.handle = 0;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    if (flags)
        return broken_rule(CUDA_ERROR_INVALID_VALUE, "cuGraphCreate takes no flags");
    *graph = create_graph();
    return CUDA_SUCCESS;
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *handle, CUgraph graph, CUcontext context,
                                        unsigned value, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_handle(__func__, graph, KIND_GRAPH));
    if (context != current_context() || graph->condition || !value || flags != CU_GRAPH_COND_ASSIGN_DEFAULT)
        return broken_rule(CUDA_ERROR_NOT_SUPPORTED, "only one condition, which each launch sets, is simulated");
    *handle = graph->condition = ++condition_count;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, const CUgraphEdgeData *edges,
                        size_t count, CUgraphNodeParams *params) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_handle(__func__, graph, KIND_GRAPH));
    CUDA_CONDITIONAL_NODE_PARAMS *loop = &params->conditional;
    if (dependencies || edges || count || graph->node_count || graph->body ||
        params->type != CU_GRAPH_NODE_TYPE_CONDITIONAL || loop->type != CU_GRAPH_COND_TYPE_WHILE)
        return broken_rule(CUDA_ERROR_NOT_SUPPORTED, "only a loop that is a graph's one node can be added");
    if (!graph->condition || loop->handle != graph->condition || loop->size != 1 || loop->ctx != current_context())
        return broken_rule(CUDA_ERROR_INVALID_VALUE, "a loop needs one body, and its graph's condition and context");
    graph->body = create_graph();
    graph->body->is_body = true;
    loop->phGraph_out = &graph->body;
    *node = (CUgraphNode)graph->body;
    return CUDA_SUCCESS;
}

static CUresult check_graph(const char *function, CUgraph graph) {
    TRY(check_handle(function, graph, KIND_GRAPH));
    return graph->is_body ? broken_rule(CUDA_ERROR_INVALID_VALUE, "%s is given the body of a loop", function)
                          : CUDA_SUCCESS;
}

static Work *work_of(CUgraph graph) {
    CUgraph holder = graph->body ? graph->body : graph;
    return copy_work(graph->body ? graph->condition : 0, holder->nodes, holder->node_count);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_graph(__func__, graph));
    if (flags)
        return broken_rule(CUDA_ERROR_NOT_SUPPORTED, "the flags of cuGraphInstantiateWithFlags are not simulated");
    *executable = create_handle(KIND_GRAPH, sizeof **executable);
    (*executable)->source = graph;
    (*executable)->work = work_of(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_handle(__func__, executable, KIND_GRAPH));
    TRY(check_stream(__func__, &stream));
    if (is_capturing(stream))
        return break_capture(stream, __func__, "is given a capturing stream");
    const Work *work = executable->work;
    for (uint32_t i = 0; i < work->count; i++)
        for (uint32_t j = 0; j < work->nodes[i]->held_count; j++)
            if (!work->nodes[i]->held[j]->handle.is_live)
                return broken_rule(CUDA_ERROR_ILLEGAL_ADDRESS,
                                   "race: a graph is launched whose %s uses what has been released",
                                   work->nodes[i]->name);
    Operation *launch = create_operation("a graph", run_graph, copy_work(work->condition, work->nodes, work->count));
    launch->let_go = let_go_of_work;
    for (uint32_t i = 0; i < work->count; i++)
        for (uint32_t j = 0; j < work->nodes[i]->held_count; j++)
            hold(launch, work->nodes[i]->held[j]);
    submit_after(stream, launch, &executable->last_launch); // a graph never overlaps itself
    return CUDA_SUCCESS;
}

CUresult replace_node(const char *function, CUgraphExec executable, CUgraphNode node, Operation *replacement) {
    CUresult status = check_handle(function, executable, KIND_GRAPH);
    status = status ? status : check_handle(function, executable->source, KIND_GRAPH);
    CUgraph graph = status ? NULL : executable->source->body ? executable->source->body : executable->source;
    for (uint32_t i = 0; graph && i < graph->node_count; i++) {
        Operation **old = &executable->work->nodes[i];
        if ((CUgraphNode)graph->nodes[i] != node || strcmp((*old)->type, replacement->type) != 0)
            continue;
        replacement->stream = (*old)->stream, replacement->stamp = (*old)->stamp, replacement->clock = (*old)->clock;
        let_go_of_operation(*old);
        *old = replacement;
        return CUDA_SUCCESS;
    }
    let_go_of_operation(replacement);
    return status ? status
                  : broken_rule(CUDA_ERROR_INVALID_VALUE, "%s is given no node of that kind in the graph", function);
}

// A refusal breaks no rule: the caller is to instantiate the graph instead.
CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *info) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_handle(__func__, executable, KIND_GRAPH));
    TRY(check_graph(__func__, graph));
    Work *old = executable->work;
    bool is_alike = !graph->body && !old->condition && graph->node_count == old->count;
    for (uint32_t i = 0; is_alike && i < old->count; i++)
        is_alike = strcmp(old->nodes[i]->type, graph->nodes[i]->type) == 0 &&
                   memcmp(&old->nodes[i]->clock, &graph->nodes[i]->clock, sizeof(Clock)) == 0;
    *info = (CUgraphExecUpdateResultInfo){.result = is_alike ? CU_GRAPH_EXEC_UPDATE_SUCCESS
                                                             : CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
    if (!is_alike)
        return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    executable->work = work_of(graph);
    let_go_of_work(old);
    free(old);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER_CLEANUP(NEEDS_CONTEXT);
    TRY(check_graph(__func__, graph));
    destroy_graph(graph);
    return injected;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    ENTER_CLEANUP(NEEDS_CONTEXT);
    TRY(check_handle(__func__, executable, KIND_GRAPH));
    destroy_handle(&executable->handle);
    let_go_of_work(executable->work);
    free(executable->work);
    return injected;
}
