// iropt --reduce, whose three parts are the search, the moves that make a candidate, and the test of one.
#pragma once

#include "codegen/driver/check.h"

// reduce_moves.c

// A new input, and the value of the program before the move that it stands for.
typedef struct {
    const char *input, *value;
} Cut;

// The table that moves keep with a module.
typedef struct {
    const Arrays *feeds; // of its inputs, by name; null where the test takes none
    VEC(Cut) cuts;
} Cutting;

// Each may leave the op as it is, or leave a program that does not verify.
typedef void Move(Op *op);
extern Move *const moves[];
extern const int move_count;
// What every move lowers. Zero where there is no output.
int size_of(Module *module);

// reduce_test.c

// The files of a candidate, and what it must do to be kept.
typedef struct {
    Command *command;
    const char *folder, *program, *weights, *feed;
    int status;       // of the script on the whole program, as waitpid gave it
    Fault fault;      // or what --check has found there
    unsigned seconds; // after which a candidate is taken to loop for ever
    int count;
} Test;

MUST_CHECK bool open_test(Test *test, Command *command);
void close_test(const Test *test);
// The first call learns what is to be kept, and fails if nothing is wrong.
MUST_CHECK bool run_test(Test *test, bool *is_kept);
// Appends the values that the cuts stand for, as the test's program gives them for `feeds`. False if it cannot.
bool compute_cuts(const Test *test, const Cutting *cutting, Arrays *values);
