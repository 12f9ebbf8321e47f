// libirc, the compiler as a library: a program in, a model.bin out. docs/c-api.md is the manual.
#ifndef IRC_H
#define IRC_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const void *data;
    size_t size;
} irc_bytes;

typedef struct {
    const char *name;  // for messages; where `program` has no data, the file or folder to read
    irc_bytes program; // IR text or JSON
    irc_bytes weights; // a .pdiparams file; where this has no data, they are found as irc finds them
} irc_source;

typedef enum { IRC_SEVERITY_ERROR, IRC_SEVERITY_WARNING, IRC_SEVERITY_NOTE } irc_severity;

// It lasts until the reporter returns.
typedef struct {
    irc_severity severity;
    int line, column; // from 1, or 0 where there is no such place
    const char *path, *message;
    const char *text; // all of those as irc prints them, in whole lines
} irc_diagnostic;
typedef void irc_reporter(const irc_diagnostic *diagnostic, void *context);

// `options` are words of irc's command line, with a null after them. They and `reporter` may be null. Returns false
// after reporting an error, and `result` is then empty. Threads may call it at once.
//
// The work is done in a forked process, so nothing that it meets can end the caller's, and all its memory goes back.
bool irc_compile(const irc_source *source, const char *const *options, irc_reporter *reporter, void *context,
                 irc_bytes *result);
void irc_free_bytes(irc_bytes *result);

#ifdef __cplusplus
}
#endif
#endif
