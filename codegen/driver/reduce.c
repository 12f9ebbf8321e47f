// The search of --reduce. Each move is tried on a stretch of ops, from the whole program down to one op, and is kept if
// the result reads back, is smaller, and fails the test as before.
#include "codegen/driver/reduce.h"
#include "ir/infer.h"
#include "ir/paddle/declared.h"
#include "ir/paddle/paddle.h"
#include "ir/text/read_text.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

// Away from a terminal, progress is a line whenever half the ops have gone, or this much time.
enum { SECONDS_BETWEEN_LINES = 15 };

typedef struct {
    Command *command;
    Test test;
    Arrays weights; // of the original, which serve every candidate
    Arrays feeds;   // of the best
    char *best;
    int size, op_count, first_op_count;
    Map tried;
    int shown_op_count;
    time_t shown_at;
} Reducer;

static Ops ops_of(Module *module) { return list_ops(&module->arena, module->body, 0); }

static void show_progress(Reducer *r) {
    bool is_on_terminal = r->command->progress;
    if (!is_on_terminal && 2 * r->op_count > r->shown_op_count && time(NULL) < r->shown_at + SECONDS_BETWEEN_LINES)
        return;
    if (is_on_terminal)
        r->command->progress(NULL, 0, 0); // clears the line
    fprintf(stderr, "iropt: %d ops of %d, after %d tests%s", r->op_count, r->first_op_count, r->test.count,
            is_on_terminal ? "" : "\n");
    r->shown_op_count = r->op_count;
    r->shown_at = time(NULL);
}

static char *text_of(Module *module) {
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (out)
        print_program(module, DATA_BESIDE, out);
    if (!out || fclose(out))
        out_of_memory();
    return text;
}

// Null if it does not verify.
static Module *read_back(const Reducer *r, const char *text) {
    Module *module = new_module(r->command, false);
    module->is_quiet = MODULE_TABLE(module, Declarations)->retype = true;
    Options options = r->command->options;
    options.fetches = options.explained = (Strings){0};
    bool ok = read_text(module, text);
    if (ok)
        take_records(module);
    if (ok && verify_as_read(module) && (!r->weights.count || bind_arrays(module, "", &r->weights)) &&
        run_passes(module, &options, (Strings){0}))
        return module;
    module_destroy(module);
    return NULL;
}

static Module *read_best(const Reducer *r) {
    Module *module = read_back(r, r->best);
    if (!module)
        complain("iropt", "this is a fault in irc: the program does not read back");
    return module;
}

static bool write_text(FILE *file, void *text) { return fputs(text, file) >= 0; }

// Writes a feed for each input of the candidate: the best's own, or what the best computes where it was cut.
static bool feed_candidate(Reducer *r, Module *candidate, const Cutting *cutting, bool *is_fed) {
    Arrays cuts = {0}, matched;
    if (cutting->cuts.count && !write_whole_file(r->test.program, write_text, r->best))
        return false;
    *is_fed = !cutting->cuts.count || compute_cuts(&r->test, cutting, &cuts);
    Arrays all = {.items = NEW(&candidate->arena, Array, r->feeds.count + cuts.count)};
    FOR_EACH (array, r->feeds)
        all.items[all.count++] = *array;
    FOR_EACH (array, cuts)
        all.items[all.count++] = *array;
    *is_fed = *is_fed && !match_feeds(candidate, &all, &matched);
    bool ok = !*is_fed || write_whole_file(r->test.feed, write_npz, &matched);
    free_arrays(&cuts);
    return ok;
}

// If it fails the test, it becomes the best.
static bool try_candidate(Reducer *r, Module *candidate, char *text, const Cutting *cutting, bool *is_kept) {
    bool is_fed = true;
    if ((r->test.feed && !feed_candidate(r, candidate, cutting, &is_fed)) ||
        (is_fed && !(write_whole_file(r->test.program, write_text, text) && run_test(&r->test, is_kept))))
        return false;
    if (*is_kept) {
        free(r->best);
        if (!(r->best = strdup(text)))
            out_of_memory();
        r->size = size_of(candidate);
        r->op_count = ops_of(candidate).count;
        free_arrays(&r->feeds);
    }
    show_progress(r);
    return !*is_kept || !r->test.feed || read_arrays(r->test.feed, &r->feeds);
}

static bool is_new(Reducer *r, const char *text) {
    XXH128_hash_t digest = XXH3_128bits(text, strlen(text));
    if (map_find(&r->tried, &digest, sizeof digest))
        return false;
    map_put(&r->command->arena, &r->tried, &digest, sizeof digest, r);
    return true;
}

// `*best` is read when it is null, and is spent by a move that edits it.
static bool try_move(Reducer *r, Module **best, Move *move, int from, int count, bool *is_kept) {
    Module *module = *best = *best ? *best : read_best(r);
    if (!module)
        return false;
    Cutting *cutting = MODULE_TABLE(module, Cutting);
    cutting->feeds = r->test.feed ? &r->feeds : NULL;
    int64_t edits = module->edits;
    Ops ops = ops_of(module);
    for (int i = from + count < ops.count ? from + count : ops.count; i-- > from;)
        if (ops.items[i]->block)
            move(ops.items[i]);
    if (module->edits == edits)
        return true;
    remove_dead_code(module);
    char *text = size_of(module) && !module->errors && verify_module(module) && size_of(module) < r->size
                     ? text_of(module)
                     : NULL;
    Module *candidate = text && is_new(r, text) ? read_back(r, text) : NULL;
    bool ok = !candidate || size_of(candidate) >= r->size || try_candidate(r, candidate, text, cutting, is_kept);
    if (candidate)
        module_destroy(candidate);
    free(text);
    module_destroy(module);
    *best = NULL;
    return ok;
}

static bool shrink(Reducer *r) {
    Module *best = NULL;
    bool ok = true;
    for (int size = 0; ok && size != r->size;) {
        size = r->size;
        for (int stretch = r->op_count; stretch; stretch /= 2)
            for (int move = 0; move < move_count; move++)
                for (int from = 0; ok && from < r->op_count;) {
                    bool is_kept = false;
                    ok = try_move(r, &best, moves[move], from, stretch, &is_kept);
                    from += is_kept ? 0 : stretch;
                }
    }
    if (best)
        module_destroy(best);
    return ok;
}

static bool start_from(Reducer *r, Module *original) {
    Command *command = r->command;
    Arrays matched = {0};
    if (!read_feeds(*command->script ? command->script_feeds : command->check_feeds, &r->feeds))
        return false;
    const char *problem = r->test.feed ? match_feeds(original, &r->feeds, &matched) : NULL;
    if (problem)
        return program_error(original, "%s", problem);
    if (!could_write_program(command, original, &matched) || !gather_weights(original, DATA_BESIDE, &r->weights) ||
        (r->weights.count && !write_whole_file(r->test.weights, write_npz, &r->weights)))
        return false;
    char *text = text_of(original);
    r->first_op_count = ops_of(original).count;
    bool is_kept = false, ok = try_candidate(r, original, text, &(Cutting){0}, &is_kept);
    free(text);
    return ok;
}

bool reduce_module(Command *command, Module *module) {
    Reducer r = {.command = command};
    if (!open_test(&r.test, command))
        return false;
    Module *reduced = start_from(&r, module) && shrink(&r) ? read_best(&r) : NULL;
    if (command->progress)
        command->progress(NULL, 0, 0);
    bool ok = reduced && write_program(command, reduced, &r.feeds);
    if (ok)
        printf("%d ops of %d are left, after %d tests\n", r.op_count, r.first_op_count, r.test.count);
    if (reduced)
        module_destroy(reduced);
    close_test(&r.test);
    free_arrays(&r.feeds);
    free(r.best);
    return ok;
}
