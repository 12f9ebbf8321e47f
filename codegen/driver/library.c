// irc_compile. LLVM aborts when it gets no memory and a plugin may crash, so a child process does the work. It leaves
// the product in one file in memory, and its reports in another.
#include "codegen/driver/command.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

// A report is this and three strings. The last record is an outcome, since the caller may have the child reaped unseen.
enum { COMPILED = -1, REFUSED = -2, WANTS_GPUS = -3 };
typedef struct {
    int severity, line, column;
} Record;

static int report_file; // of a child

static void log_report(const Report *r) {
    const struct iovec parts[] = {{&(Record){r->severity, r->line, r->column}, sizeof(Record)},
                                  {(char *)r->path, strlen(r->path) + 1},
                                  {(char *)r->message, strlen(r->message) + 1},
                                  {(char *)r->text, strlen(r->text) + 1}};
    (void)!writev(report_file, parts, COUNT(parts));
}

// Also where a plugin calls exit.
static void end_child(void) { fflush(stdout), _exit(EXIT_FAILURE); }

static int work_as_child(Command *command, const char *const *options, int product, int reports) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int number = 1; number < NSIG; number++) // none of the caller's code may run here, nor its output appear twice
        if (signal(number, SIG_DFL) == SIG_IGN)
            signal(number, SIG_IGN);
    if (atexit(end_child))
        end_child();
    __fpurge(stdout);
    report_file = reports;
    set_reporter(log_report);
    explain_crashes();
    dlopen("libirc.so.1", RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL); // for plugins, however the caller has loaded it
    Strings words = {0};
    PUSH(&command->arena, words, "libirc");
    for (; options && *options; options++)
        PUSH(&command->arena, words, *options);
    if (!(command->out = fdopen(product, "wb")))
        out_of_memory();
    if (!parse_command(command, words.count, (char **)words.items))
        return REFUSED;
    if (wants_local_gpus(&command->targets) && !command->targets.local.is_known) // CUDA does not survive a fork
        return WANTS_GPUS;
    return run_command(command) == EXIT_SUCCESS ? COMPILED : REFUSED;
}

// The file is followed by `spare` zeros.
static irc_bytes map_file(int file, size_t spare) {
    off_t size = lseek(file, 0, SEEK_END) + (off_t)spare;
    void *data = ftruncate(file, size) ? MAP_FAILED : mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, file, 0);
    return data == MAP_FAILED ? (irc_bytes){0} : (irc_bytes){data, (size_t)size};
}

// Returns the outcome; 0 if the child ended without one, and without saying why.
static int deliver_reports(int file, irc_reporter *reporter, void *context) {
    const size_t spare = sizeof(Record) + 3; // ends a report that was cut short
    irc_bytes log = map_file(file, spare);
    int outcome = 0;
    for (const char *next = log.data; next && next + spare < (const char *)log.data + log.size;) {
        Record record;
        memcpy(&record, next, sizeof record);
        const char *path = next + sizeof record, *message = strchr(path, 0) + 1, *text = strchr(message, 0) + 1;
        next = strchr(text, 0) + 1;
        outcome = record.severity < 0 ? record.severity : record.severity == SEVERITY_ERROR ? REFUSED : outcome;
        if (record.severity >= 0 && reporter)
            reporter(&(irc_diagnostic){(irc_severity)record.severity, record.line, record.column, path, message, text},
                     context);
    }
    irc_free_bytes(&log);
    return outcome;
}

static int attempt(Command command, const char *const *options, irc_reporter *reporter, void *context,
                   irc_bytes *result) {
    int product = memfd_create("model.bin", MFD_CLOEXEC), reports = memfd_create("reports", MFD_CLOEXEC), status = 0;
    pid_t child = product < 0 || reports < 0 ? -1 : fork();
    if (!child) {
        log_report(&(Report){(Severity)work_as_child(&command, options, product, reports), .path = "", "", ""});
        end_child();
    }
    const char *cause = child < 0 ? strerror(errno) : NULL;
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    int outcome = child > 0 ? deliver_reports(reports, reporter, context) : 0;
    if (outcome == COMPILED && !(*result = map_file(product, 0)).data)
        outcome = 0, cause = strerror(errno);
    if (!outcome && reporter) {
        char message[200], text[256];
        snprintf(message, sizeof message, "the compiler could not finish: %s",
                 cause                 ? cause
                 : WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                       : "its process ended");
        snprintf(text, sizeof text, "libirc: error: %s\n", message);
        reporter(&(irc_diagnostic){IRC_SEVERITY_ERROR, .path = "libirc", message, text}, context);
    }
    close(product), close(reports);
    return outcome;
}

bool irc_compile(const irc_source *source, const char *const *options, irc_reporter *reporter, void *context,
                 irc_bytes *result) {
    Command command = {.caller = LIBIRC, .source = *source};
    command.source.name = source->name ? source->name : "model";
    *result = (irc_bytes){0};
    int outcome = attempt(command, options, reporter, context, result);
    if (outcome == WANTS_GPUS) {
        find_local_gpus(&command.targets);
        outcome = attempt(command, options, reporter, context, result);
    }
    return outcome == COMPILED;
}

void irc_free_bytes(irc_bytes *result) {
    if (result->data)
        munmap((void *)result->data, result->size);
    *result = (irc_bytes){0};
}
