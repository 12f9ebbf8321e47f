// Pictures of a program: --emit dot and --view.
#pragma once

#include "passes/plan/plan.h"

// An op as a picture shows it. It stays valid when later passes change the op.
typedef struct {
    const char *op, *name, *type, *detail;
    int depth;         // of its block
    VEC(int) inputs;   // earlier nodes
    Locations sources; // the ops of the user's program that it does the work of
} Node;
typedef VEC(Node) Graph;

// Constants and checks are left out: they would double the size of the picture, and say little.
Graph graph_of(Module *module);
void print_dot(Module *module, FILE *out);

typedef struct {
    const char *device;
    const Plan *plan;
} NamedPlan;

typedef struct {
    const char *model;
    Graph as_read;
    VEC(NamedPlan) plans;
} View;
// A FileWriter.
bool write_view(FILE *file, void *view);
