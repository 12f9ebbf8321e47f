// Where messages go: to standard error, unless the process has named a reporter.
#pragma once

#include "ir/support.h"

typedef enum { SEVERITY_ERROR, SEVERITY_WARNING, SEVERITY_NOTE } Severity;

typedef struct {
    Severity severity;
    int line, column;
    const char *path, *message;
    const char *text; // all of those as they are printed, with an excerpt where there is a line
} Report;

typedef void Reporter(const Report *report);
void set_reporter(Reporter *reporter);
void report(Report what);
const char *severity_name(Severity severity);

// About a file or a program as a whole. The first returns false.
bool complain(const char *where, const char *format, ...) PRINTF_LIKE(2, 3);
void warn_that(const char *where, const char *format, ...) PRINTF_LIKE(2, 3);

// Reports it and ends the process, with the status of any other error. A library's caller is in another process.
_Noreturn void out_of_memory(void);
// When they get no memory, LLVM and the C++ library abort, and minizip writes through the null pointer. After this,
// either is taken for out_of_memory.
void explain_crashes(void);
