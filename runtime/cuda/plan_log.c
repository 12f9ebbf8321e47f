// The log of plans. docs/simgpu.md gives its lines, since the stand-in replays them.
#include "runtime/cuda/library_kind.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *irc_plan_log(void) {
    const char *path = secure_getenv("IRC_PLAN_LOG");
    return path && *path ? path : NULL;
}

// A line fits the stream's buffer and so is one write, which lets processes share the file.
bool irc_log_line(irc_error *error, const char *format, ...) {
    FILE *file = fopen(irc_plan_log(), "ae");
    va_list arguments;
    va_start(arguments, format);
    bool is_written = file && vfprintf(file, format, arguments) >= 0 && fputc('\n', file) != EOF;
    va_end(arguments);
    return (file && fclose(file) == 0 && is_written) ||
           irc_fail(error, IRC_DEVICE_ERROR, "IRC_PLAN_LOG names %s, which cannot be written: %s", irc_plan_log(),
                    strerror(errno));
}
