// A caller of libirc:  compile_with_library MODE PROGRAM WEIGHTS OUTPUT [OPTION...]
// It reads both files itself, unless one is "-", prints each diagnostic's fields, and ends by printing "alive".
// MODE is "once", "threads", "cramped" (in ever more address space) or "twice" (with a run in between).
#include <irc.h>
#include <irrun.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static irc_source source = {.name = "given.ir"};
static const char *const *options;

static irc_bytes contents(const char *path) {
    FILE *file = strcmp(path, "-") ? fopen(path, "rb") : NULL;
    if (!file)
        return (irc_bytes){0};
    void *data = malloc(1 << 20);
    irc_bytes bytes = {data, fread(data, 1, 1 << 20, file)};
    fclose(file);
    return bytes;
}

static void show(const irc_diagnostic *d, void *context) {
    printf("%d|%s|%d|%d|%s\n%s", d->severity, d->path, d->line, d->column, d->message, d->text);
}

static void *compile(void *result) { return irc_compile(&source, options, show, NULL, result) ? result : NULL; }

static void compile_side_by_side(irc_bytes *result) {
    pthread_t threads[4];
    irc_bytes results[4];
    signal(SIGCHLD, SIG_IGN); // as servers do
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, compile, &results[i]);
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
        if (results[i].size != results->size || memcmp(results[i].data, results->data, results->size) != 0)
            puts("they differ");
    }
    *result = results[0];
}

static void compile_in_little_room(irc_bytes *result) {
    char line[64];
    FILE *sizes = fopen("/proc/self/statm", "r");
    struct rlimit limit = {fgets(line, sizeof line, sizes) ? strtoul(line, NULL, 10) * 4096 : 0, RLIM_INFINITY};
    fclose(sizes);
    do
        limit.rlim_cur += 1 << 18;
    while (!setrlimit(RLIMIT_AS, &limit) && !compile(result));
}

static void compile_around_a_run(irc_bytes *result) {
    irc_error error;
    irc_model *model = compile(result) ? irc_model_load(result->data, result->size, &error) : NULL;
    if (!model || !irc_context_create(model, NULL, &error))
        puts("it does not run");
    compile(result);
}

static void say_goodbye(void) { puts("alive"); }

int main(int argc, char **argv) {
    atexit(say_goodbye);
    puts("started"); // it stays in the buffer
    source.program = contents(argv[2]), source.weights = contents(argv[3]);
    source.name = source.program.data ? source.name : getenv("MODEL");
    options = (const char *const *)argv + 5;
    irc_bytes result;
    if (!strcmp(argv[1], "once"))
        compile(&result);
    else
        (*argv[1] == 'c'             ? compile_in_little_room
         : !strcmp(argv[1], "twice") ? compile_around_a_run
                                     : compile_side_by_side)(&result);
    FILE *out = result.data ? fopen(argv[4], "wb") : NULL;
    return out && (fwrite(result.data, result.size, 1, out) != 1 || fclose(out));
}
