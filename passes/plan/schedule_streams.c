// Spreads one segment over streams. Dependences come from the slots that instructions touch, so they include those that
// reuse of memory adds. Work goes out longest path first, and a wait is added only where nothing else implies it.
#include "passes/plan/buffers.h"

#include <stdlib.h>

// In the units of an instruction's work: about what the GPU could do in the time that a launch takes.
enum { LAUNCH_COST = 1 << 22 };

// For each stream, how many of its tasks are known to have finished.
typedef struct {
    int done[MAX_STREAMS];
} Clock;

typedef struct Task {
    const Instr *instr;
    VEC(struct Task *) before, awaited;
    double cost, path_to_end, finish;
    int stream, event;
    bool is_awaited;
    Clock clock; // once it has finished
} Task;
typedef VEC(Task *) Tasks;

typedef struct {
    Task *writer;
    Tasks readers;
} History;

static History *history_of(Arena *scratch, Map *histories, const Slot *slot) {
    if (!map_find_pointer(histories, slot))
        map_put_pointer(scratch, histories, slot, NEW(scratch, History, 1));
    return map_find_pointer(histories, slot);
}

static void depend(Arena *scratch, Task *task, Task *earlier) {
    if (earlier && earlier != task)
        PUSH(scratch, task->before, earlier);
}

static void find_dependences(Arena *scratch, Task *tasks, int count) {
    Map histories = {0};
    for (Task *task = tasks; task < tasks + count; task++) {
        FOR_EACH (read, task->instr->reads) {
            History *history = history_of(scratch, &histories, read->slot);
            depend(scratch, task, history->writer);
            PUSH(scratch, history->readers, task);
        }
        FOR_EACH (write, task->instr->writes) {
            History *history = history_of(scratch, &histories, write->slot);
            depend(scratch, task, history->writer);
            FOR_EACH (reader, history->readers)
                depend(scratch, task, *reader);
            *history = (History){.writer = task};
        }
    }
}

static void measure_paths(Task *tasks, int count) {
    for (int i = count - 1; i >= 0; i--) {
        const Instr *instr = tasks[i].instr;
        double work = typical_value(instr->kind == INSTR_COPY ? instr->reads.items[0].bytes : instr->dims.items[0]);
        tasks[i].cost = LAUNCH_COST + (work > 0 ? work : 0);
        tasks[i].path_to_end += tasks[i].cost;
        FOR_EACH (earlier, tasks[i].before)
            if ((*earlier)->path_to_end < tasks[i].path_to_end)
                (*earlier)->path_to_end = tasks[i].path_to_end;
    }
}

// A task's path is at least as long as that of any task after it, so this order also respects the dependences.
static int longest_path_first(const void *left, const void *right) {
    const Task *a = *(Task *const *)left, *b = *(Task *const *)right;
    return a->path_to_end != b->path_to_end ? (a->path_to_end > b->path_to_end ? -1 : 1) : (a > b) - (a < b);
}

static bool has_seen(const Clock *clock, const Task *task) {
    return clock->done[task->stream] >= task->clock.done[task->stream];
}

static void merge_clock(Clock *clock, const Clock *other) {
    for (int i = 0; i < MAX_STREAMS; i++)
        clock->done[i] = other->done[i] > clock->done[i] ? other->done[i] : clock->done[i];
}

// Best is a stream that ends in a task that this one needs, then one that would not delay it, then the first to be
// free.
static int choose_stream(const Task *task, Task *const *tails, int streams) {
    Clock needed = {0};
    int continued = streams, earliest = 0;
    FOR_EACH (earlier, task->before) {
        merge_clock(&needed, &(*earlier)->clock);
        if (tails[(*earlier)->stream] == *earlier && (*earlier)->stream < continued)
            continued = (*earlier)->stream;
    }
    if (continued < streams)
        return continued;
    for (int i = 0; i < streams; i++) {
        if (!tails[i] || has_seen(&needed, tails[i]))
            return i;
        earliest = tails[i]->finish < tails[earliest]->finish ? i : earliest;
    }
    return earliest;
}

static void place_after(Arena *scratch, Task *task, const Task *tail) {
    Task *latest[MAX_STREAMS] = {0};
    if (tail) {
        task->clock = tail->clock;
        task->finish = tail->finish;
    }
    FOR_EACH (item, task->before) {
        Task *earlier = *item, **slot = &latest[earlier->stream];
        if (!has_seen(&task->clock, earlier) && !(*slot && has_seen(&(*slot)->clock, earlier)))
            *slot = earlier;
        task->finish = earlier->finish > task->finish ? earlier->finish : task->finish;
    }
    for (int i = 0; i < MAX_STREAMS; i++) {
        bool needed = latest[i] != NULL;
        for (int j = 0; needed && j < MAX_STREAMS; j++)
            needed = j == i || !latest[j] || !has_seen(&latest[j]->clock, latest[i]);
        if (needed) {
            PUSH(scratch, task->awaited, latest[i]);
            latest[i]->is_awaited = true;
            merge_clock(&task->clock, &latest[i]->clock);
        }
    }
    task->clock.done[task->stream]++;
    task->finish += task->cost;
}

static void append_task(Plan *plan, Task *task, int *event_count) {
    Arena *arena = &plan->module->arena;
    FOR_EACH (earlier, task->awaited)
        PUSH(arena, plan->instrs, (Instr){INSTR_WAIT, .stream = task->stream, .event = (*earlier)->event});
    Instr instr = *task->instr;
    instr.stream = task->stream;
    PUSH(arena, plan->instrs, instr);
    if (task->is_awaited) {
        task->event = (*event_count)++;
        PUSH(arena, plan->instrs, (Instr){INSTR_RECORD, .stream = task->stream, .event = task->event});
    }
}

void schedule_streams(Plan *plan, Instrs work, int streams) {
    Arena scratch = {0};
    Task *tasks = NEW(&scratch, Task, work.count), **order = NEW(&scratch, Task *, work.count),
         *tails[MAX_STREAMS] = {0};
    for (int i = 0; i < work.count; i++) {
        tasks[i].instr = &work.items[i];
        order[i] = &tasks[i];
    }
    find_dependences(&scratch, tasks, work.count);
    measure_paths(tasks, work.count);
    if (streams > 1)
        qsort(order, (size_t)work.count, sizeof(Task *), longest_path_first);
    for (int i = 0; i < work.count; i++) {
        order[i]->stream = choose_stream(order[i], tails, streams);
        place_after(&scratch, order[i], tails[order[i]->stream]);
        tails[order[i]->stream] = order[i];
    }
    for (int i = 0, event_count = 0; i < work.count; i++)
        append_task(plan, order[i], &event_count);
    arena_free(&scratch);
}
