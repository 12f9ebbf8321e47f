// Whether a candidate still shows the fault. Each test has a process of its own, since a candidate may crash or hang.
#include "codegen/driver/reduce.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// A candidate may take this much longer than the last one that was kept.
enum { SPARE_SECONDS = 3, SLOWDOWN = 4, SECONDS_FOR_CUTS = 60 };

static const char *in_folder(const Test *test, const char *name) {
    return arena_printf(&test->command->arena, "%s/%s", test->folder, name);
}

bool open_test(Test *test, Command *command) {
    char *folder = arena_printf(&command->arena, "%s/iropt-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    *test = (Test){command, .folder = folder};
    if (!mkdtemp(folder))
        return complain(folder, "cannot make the folder: %s", strerror(errno));
    test->program = in_folder(test, "candidate.ir");
    test->weights = in_folder(test, "candidate.npz");
    test->feed =
        command->check_feeds.count || command->script_feeds.count ? in_folder(test, "candidate.feed.npz") : NULL;
    return true;
}

void close_test(const Test *test) {
    unlink(test->program);
    unlink(test->weights);
    unlink(in_folder(test, "candidate.feed.npz"));
    rmdir(test->folder);
}

// What a child leaves for its parent.
typedef struct {
    Fault fault;
    int error; // of a script that did not start
} Answer;
typedef bool Job(const Test *test, const void *context, Answer *answer);

static void silence(void) {
    int null = open("/dev/null", O_RDWR);
    for (int descriptor = 0; null >= 0 && descriptor <= STDERR_FILENO; descriptor++)
        dup2(null, descriptor);
}

// Gives the status as waitpid does, or -1. Whatever a child with a time limit has started ends with it.
static int run_child(const Test *test, Job *job, const void *context, unsigned seconds, Answer *answer) {
    Answer *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        out_of_memory();
    fflush(stdout);
    pid_t child = fork();
    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (seconds) {
            setpgid(0, 0);
            silence();
            alarm(seconds);
        }
        _exit(job(test, context, shared) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status = -1;
    if (child < 0)
        shared->error = errno;
    else if (TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)child, &(siginfo_t){0}, WEXITED | WNOWAIT)) == 0 && seconds)
        kill(-child, SIGKILL);
    if (child > 0)
        waitpid(child, &status, 0);
    *answer = *shared;
    munmap(shared, sizeof *shared);
    return status;
}

static bool run_script(const Test *test, const void *context, Answer *answer) {
    const char *given = test->command->script;
    const char *script = arena_printf(&test->command->arena, "%s%s", strchr(given, '/') ? "" : "./", given);
    silence();
    execl(script, script, test->program, test->feed, NULL);
    answer->error = errno;
    return false;
}

// Turns the child's command into irc's, for the candidate unless that is still the whole program. The plugins start
// afresh, as they would there.
static Command *as_irc(const Test *test) {
    Command *command = test->command;
    command->caller = IRC;
    command->stage = STAGE_PLAN;
    command->output = NULL;
    command->progress = NULL;
    if (test->count) {
        command->source.name = test->program;
        command->params = NULL;
        command->pins.count = command->options.fetches.count = 0;
        command->retype = true;
        command->check_feeds = (Strings){(const char **)&test->feed, 1, 1};
    }
    command->options.registry = built_in_registry(&command->arena);
    return load_plugins(command) ? command : NULL;
}

// Here the default target is the CPU alone.
static bool run_check(const Test *test, const void *context, Answer *answer) {
    Command *command = as_irc(test);
    if (!command || (command->targets.is_given && !resolve_targets(&command->arena, &command->targets)))
        return false;
    Fault fault = test->fault;
    bool ok = true;
    if (test->count)
        ok = check_passes(command, fault.id, &fault);
    if (!test->count && (command->targets.cpu || !command->targets.is_given))
        ok = check_passes(command, PROGRAM_CPU, &fault);
    if (!test->count && ok && command->targets.gpus.count)
        ok = check_passes(command, PROGRAM_CUDA, &fault);
    answer->fault = fault;
    return ok;
}

static bool learn_fault(Test *test, int status, Fault fault) {
    const Command *command = test->command;
    test->status = status;
    test->fault = fault;
    if (*command->script)
        return status ||
               complain(command->script, "it succeeds on the whole program, and must fail to show what is to be kept");
    if (!status)
        return complain(command->source.name, "--check finds no fault, so there is nothing to keep");
    return fault.outcome == DIFFERS || fault.outcome == OUT_OF_BOUNDS || (fault.outcome == FAILS && fault.step) ||
           complain(command->source.name, "--check cannot follow this failure; give --reduce a script that tells it");
}

bool run_test(Test *test, bool *is_kept) {
    const char *script = test->command->script;
    Answer answer;
    time_t start = time(NULL);
    int status = run_child(test, *script ? run_script : run_check, NULL, test->seconds, &answer);
    if (answer.error)
        return complain(*script ? script : "--check", "cannot run it: %s", strerror(answer.error));
    if (!test->count++ && !learn_fault(test, status, answer.fault))
        return false;
    *is_kept =
        status == test->status && answer.fault.outcome == test->fault.outcome && answer.fault.step == test->fault.step;
    if (*is_kept)
        test->seconds = SPARE_SECONDS + SLOWDOWN * (unsigned)(time(NULL) - start + 1);
    return true;
}

static bool write_cuts(const Test *test, const void *context, Answer *answer) {
    const Cutting *cutting = context;
    Command *command = as_irc(test);
    if (!command)
        return false;
    Arena *arena = &command->arena;
    Options options = enabled_only(arena, options_for(command, PROGRAM_CPU));
    options.cpu = cpu_target_of_host();
    options.fetches = (Strings){0};
    FOR_EACH (cut, cutting->cuts)
        PUSH(arena, options.fetches, arena_printf(arena, "%%%s", cut->value));
    Run run;
    if (start_run(&run, command, (Recipe){.options = options}, cutting->feeds) != RAN)
        return false;
    Arrays values = {.items = NEW(arena, Array, cutting->cuts.count)};
    for (int i = 0; i < cutting->cuts.count; i++)
        values.items[values.count++] = (Array){(char *)cutting->cuts.items[i].input,
                                               irc_output(run.context, output_named(&run, options.fetches.items[i]))};
    return write_whole_file(test->feed, write_npz, &values);
}

bool compute_cuts(const Test *test, const Cutting *cutting, Arrays *values) {
    return !run_child(test, write_cuts, cutting, test->seconds + SECONDS_FOR_CUTS, &(Answer){0}) &&
           read_arrays(test->feed, values);
}
