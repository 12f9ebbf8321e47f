// The link to Python, which stays in a process of its own so that irc needs no libpython. Over a socket it calls any
// function of irc_pass.h by name, and irc calls it back for its passes, patterns and ops. The signatures are known to
// the other end alone, tools/python/irrun/passes.
#include "ir/report.h"
#include "passes/api/api.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    int socket;
    pid_t child; // zero where irc has not started it
    irc_registry *registry;
    const char *plugin;
    int inferences; // that are under way
    bool is_broken;
} Link;

enum { WORDS = 16, REALS = 2, GIVES_WORD = -1, GIVES_REAL = -2, GIVES_TEXT = -3 };

typedef union {
    int64_t integer;
    double real;
    void *pointer;
} Word;

// From Python. The strings, arrays and structs of a call follow it, and then the offsets of all words that point to
// those. Until they are relocated, such words hold offsets too.
typedef struct {
    int64_t size, pointer_count;
    const char *function; // null ends a callback, with its result and the text of any exception as the words
    int64_t gives;        // or the number of bytes that the result points to
    Word words[WORDS];
    double reals[REALS];
    int64_t out;         // for an argument that the function writes to
    char letters[WORDS]; // the type of each word
} Request;

// To Python, and followed by `size` bytes: the text or data of a result, or the name of what is called back.
typedef enum { RESULT, REFUSAL, REGISTER, PASS, INFER, LOWER, PATTERN } MessageKind;
typedef struct {
    int64_t kind, size;
    intptr_t words[3];
} Message;

static bool transfer(Link *link, bool sends, const void *bytes, size_t size) {
    for (char *next = (char *)bytes; size && !link->is_broken;) {
        ssize_t done =
            TEMP_FAILURE_RETRY(sends ? send(link->socket, next, size, MSG_NOSIGNAL) : read(link->socket, next, size));
        link->is_broken = done <= 0;
        next += done > 0 ? done : 0;
        size -= (size_t)done;
    }
    return !link->is_broken;
}

static bool send_message(Link *link, Message message, const void *bytes) {
    return transfer(link, true, &message, sizeof message) && transfer(link, true, bytes, (size_t)message.size);
}

// Null once the other end has gone.
static Request *receive_request(Link *link) {
    int64_t size;
    if (!transfer(link, false, &size, sizeof size))
        return NULL;
    char *bytes = calloc((size_t)size, 1);
    if (!bytes)
        out_of_memory();
    Request *request = (Request *)bytes;
    if (!transfer(link, false, bytes + sizeof size, (size_t)size - sizeof size)) {
        free(bytes);
        return NULL;
    }
    for (int64_t i = 1; i <= request->pointer_count; i++)
        ((Word *)(bytes + ((int64_t *)(bytes + size))[-i]))->integer += (intptr_t)bytes;
    return request;
}

static bool call_back(Link *link, Module *module, MessageKind kind, const char *name, void *subject, Op *op);

static bool run_pass(Module *module) {
    return call_back(current_pass(module)->context, module, PASS, current_pass(module)->name, NULL, NULL);
}

static bool infer(Op *op) {
    Link *link = context_of_op(op);
    link->inferences++;
    bool ok = call_back(link, op->module, INFER, op->name, NULL, op);
    link->inferences--;
    return ok;
}

// Python may keep a rewriter for longer than a pattern's own lasts.
static Builder *lasting(const Builder *b) { return memcpy(irc_rewriter_at_end(b->module), b, sizeof *b); }

static bool lower(Builder *b, Op *op, void *context) {
    return call_back(context_of_op(op), op->module, LOWER, op->name, lasting(b), op);
}

static bool offer(Builder *b, Op *op, void *link) { return call_back(link, op->module, PATTERN, "", lasting(b), op); }

// Fills in the callbacks, and refuses what has been erased, since Python cannot know of that.
static bool prepare(Link *link, Request *request) {
    for (int i = 0; i < WORDS; i++) {
        void **word = &request->words[i].pointer;
        const Op *op = *word;
        Value *value = *word;
        switch (request->letters[i]) {
        case 'P': *word = run_pass; break;
        case 'I': *word = infer; break;
        case 'W': *word = lower; break;
        case 'N': *word = offer; break;
        case 'C': *word = link; break;
        case 'r':
            if (link->inferences)
                return REFUSE((Builder *)*word, "an inference cannot edit the program");
            break;
        case 'o':
            if (op && !op->block)
                return REFUSE(op, "%s is used after it has been erased", op->name);
            break;
        case 'v':
            if (value && is_erased(value))
                return REFUSE(value->op ? value->op : value->block->owner, "%%%s is used after it has been erased",
                              value_name(value));
            break;
        default: break;
        }
    }
    return true;
}

// On Linux for x86-64 and AArch64, words and reals are passed apart, a narrow integer takes a whole word, and a
// function ignores further arguments. So one prototype calls them all.
#define CALL(type, function, w, reals)                                                                                 \
    ((type(*)(Word, ...))(function))(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12],  \
                                     w[13], w[14], w[15], reals[0], reals[1])

static void serve(Link *link, Module *module, Request *request) {
    void *function = dlsym(RTLD_DEFAULT, request->function);
    Word result = {0};
    if (!function)
        link->registry->failed = !complain(link->plugin, "it needs %s, which this irc lacks", request->function);
    else if (prepare(link, request) && request->gives == GIVES_REAL)
        result.real = CALL(double, function, request->words, request->reals);
    else if (!module || !module->errors)
        result.integer = CALL(int64_t, function, request->words, request->reals);
    int64_t size = !result.integer                ? 0
                   : request->gives == GIVES_TEXT ? (int64_t)strlen(result.pointer)
                   : request->gives > 0           ? request->gives
                                                  : 0;
    bool has_failed = link->registry->failed || (module && module->errors);
    send_message(link, (Message){has_failed ? REFUSAL : RESULT, size, {result.integer, request->out}}, result.pointer);
}

// After an error that explains it, this is a note.
static bool report_failure(const Link *link, Module *module, const char *text) {
    if (!module)
        return complain(link->plugin, "%s", text);
    if (!module->errors)
        return misuse(module, "%s", text);
    note_at(module, (Location){0}, "%s", text);
    return false;
}

// Returns the status with which Python ends.
static int hang_up(Link *link) {
    int status = 0;
    shutdown(link->socket, SHUT_RDWR);
    if (link->child)
        TEMP_FAILURE_RETRY(waitpid(link->child, &status, 0));
    link->child = 0;
    return status;
}

static bool report_end(Link *link, Module *module) {
    Arena *arena = link->registry->arena;
    int status = hang_up(link);
    const char *how =
        WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : arena_printf(arena, "status %d", WEXITSTATUS(status));
    return report_failure(link, module,
                          arena_printf(arena, "Python has ended (%s)%s", how,
                                       module ? "" : "; if it lacks the package irrun, name another in IRC_PYTHON"));
}

static bool call_back(Link *link, Module *module, MessageKind kind, const char *name, void *subject, Op *op) {
    send_message(link, (Message){kind, (int64_t)strlen(name), {(intptr_t)module, (intptr_t)subject, (intptr_t)op}},
                 name);
    for (Request *request; (request = receive_request(link)); free(request)) {
        if (!request->function) {
            const char *exception = request->words[1].pointer;
            bool result = exception ? report_failure(link, module, exception) : request->words[0].integer;
            free(request);
            return result;
        }
        serve(link, module, request);
    }
    return (!module || !module->errors) && report_end(link, module);
}

// Waiting lets a plugin finish the files that it writes.
static void close_link(int status, void *link) {
    hang_up(link);
    free(link);
}

static Link *new_link(irc_registry *registry, int socket) {
    Link *link = registry->context = malloc(sizeof *link);
    if (!link || on_exit(close_link, link))
        out_of_memory();
    *link = (Link){socket, .registry = registry, registry->plugin};
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    return link;
}

static bool take_passes(Link *link) {
    return call_back(link, NULL, REGISTER, IRC_VERSION, link->registry, NULL) && !link->registry->failed;
}

bool load_python_at(irc_registry *registry, int socket) {
    if (getsockopt(socket, SOL_SOCKET, SO_TYPE, &(int){0}, &(socklen_t){sizeof(int)}))
        return complain(registry->plugin, "cannot load it: %s", strerror(errno));
    registry->plugin = "irrun.compile";
    return take_passes(new_link(registry, socket));
}

// The arguments are the file, the socket and irc. In a build folder, the package lies beside that.
static const char start[] = "import os, sys\n"
                            "sys.path[:] = [os.path.join(os.path.dirname(os.path.realpath(sys.argv[3])), 'python'),\n"
                            "               *filter(None, sys.path)]\n"
                            "from irrun.passes._plugin import serve_file\n"
                            "serve_file(sys.argv[1], int(sys.argv[2]))\n";

bool load_python_file(irc_registry *registry, const char *path) {
    int ends[2];
    if (access(path, R_OK) || socketpair(AF_UNIX, SOCK_STREAM, 0, ends))
        return complain(path, "cannot load it: %s", strerror(errno));
    Link *link = new_link(registry, ends[0]);
    const char *named = getenv("IRC_PYTHON"), *python = named && *named ? named : "python3";
    const char *words[] = {python,
                           "-u",
                           "-c",
                           start,
                           path,
                           arena_printf(registry->arena, "%d", ends[1]),
                           arena_printf(registry->arena, "/proc/%d/exe", getpid()),
                           NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO); // irc's own is for --emit
    int error = posix_spawnp(&link->child, python, &actions, NULL, (char **)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error)
        return complain(path, "cannot start %s: %s; IRC_PYTHON may name another Python", python, strerror(error));
    return take_passes(link);
}
