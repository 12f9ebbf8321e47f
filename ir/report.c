#include "ir/report.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void print_report(const Report *report) { fputs(report->text, stderr); }

static Reporter *current = print_report;

void set_reporter(Reporter *reporter) { current = reporter; }

void report(Report what) { current(&what); }

const char *severity_name(Severity severity) { return (const char *[]){"error", "warning", "note"}[severity]; }

// It needs neither heap nor much stack, since it may be saying that there is no memory.
PRINTF_LIKE(3, 0)
static void report_about(Severity severity, const char *where, const char *format, va_list arguments) {
    static char message[4 * BUFSIZ], text[2 * sizeof message];
    vsnprintf(message, sizeof message, format, arguments);
    snprintf(text, sizeof text, "%.*s: %s: %s\n", 2 * BUFSIZ, where, severity_name(severity), message);
    report((Report){severity, .path = where, message, text});
}

bool complain(const char *where, const char *format, ...) {
    WITH_ARGUMENTS(format, report_about(SEVERITY_ERROR, where, format, arguments));
    return false;
}

void warn_that(const char *where, const char *format, ...) {
    WITH_ARGUMENTS(format, report_about(SEVERITY_WARNING, where, format, arguments));
}

void out_of_memory(void) {
    complain(program_invocation_short_name, "out of memory");
    _exit(EXIT_FAILURE);
}

static struct sigaction usual_actions[NSIG];

// Any other such signal comes again once this returns.
static void explain_signal(int number, siginfo_t *info, void *state) {
    if (errno == ENOMEM && (number == SIGABRT || (uintptr_t)info->si_addr < 4096))
        out_of_memory();
    sigaction(number, &usual_actions[number], NULL);
}

void explain_crashes(void) {
    const struct sigaction explain = {.sa_sigaction = explain_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGABRT, &explain, &usual_actions[SIGABRT]);
    sigaction(SIGSEGV, &explain, &usual_actions[SIGSEGV]);
}
