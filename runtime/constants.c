// The constants that a program makes from those that its file stores.
#include "runtime/model.h"
#include "runtime/moves.h"
#include "runtime/pool.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

enum { BYTES_PER_THREAD = 2 << 20, MOST_THREADS = 8 };

typedef struct {
    const Program *program;
    char *made, *spares;
    atomic_size_t next;
} Making;

static void run_chain(const Making *making, const FileMove *first, char *spare) {
    const char *stored = making->program->constants.items;
    char *const areas[] = {[AREA_STORED] = (char *)stored, [AREA_MADE] = making->made, [AREA_SPARE] = spare};
    if (first->spare_bytes)
        memset(spare, 0, first->spare_bytes);
    for (const FileMove *move = first; move < first + first->chain; move++)
        irc_move(move, areas[move->to.area] + move->to.offset, areas[move->from.area] + move->from.offset,
                 move->mixes ? (const double *)(stored + move->factors) : NULL);
}

static void run_chains(void *context, int64_t part, int64_t parts, int thread) {
    Making *making = context;
    const Program *program = making->program;
    for (size_t i; (i = atomic_fetch_add(&making->next, 1)) < program->moves.count;)
        if (program->moves.items[i].chain)
            run_chain(making, &program->moves.items[i], making->spares + (size_t)thread * program->spare_bytes);
}

char *irc_make_constants(const Program *program, int threads, irc_error *error) {
    size_t useful = program->made_bytes / BYTES_PER_THREAD + 1;
    threads = threads ? threads : irc_usable_cores();
    threads = threads < MOST_THREADS ? threads : MOST_THREADS;
    threads = (size_t)threads < useful ? threads : (int)useful;
    size_t spares = (size_t)threads * program->spare_bytes + 1;
    Making making = {program, irc_map_pages(program->made_bytes), .spares = irc_map_pages(spares)};
    Pool *pool = making.made && making.spares ? irc_pool_create(threads) : NULL;
    if (pool) {
        irc_pool_run(pool, threads, run_chains, &making);
        irc_pool_destroy(pool);
    }
    if (making.spares)
        munmap(making.spares, spares);
    if (pool)
        return making.made;
    irc_free_constants(program, making.made);
    irc_fail(error, IRC_OUT_OF_MEMORY, "out of memory or threads for laying out %zu bytes of weights",
             program->made_bytes);
    return NULL;
}

void irc_free_constants(const Program *program, char *made) {
    if (made)
        munmap(made, program->made_bytes);
}
