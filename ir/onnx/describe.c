// What an ONNX file says of itself, as JSON. No op is built, so it serves for models that irc cannot compile too.
#include "ir/limits.h"
#include "ir/onnx/onnx.h"
#include "ir/onnx/reader.h"

#include <jansson.h>

// JSON is UTF-8. A file's text need not be, and then keeps only its ASCII.
static const char *as_unicode(Module *module, const char *text) {
    json_t *trial = json_string(text);
    json_decref(trial);
    char *copy = module_text(module, "%s", text);
    for (char *c = copy; !trial && *c; c++)
        *c = (char)((unsigned char)*c < 0x80 ? *c : '?');
    return copy;
}

static json_t *text_of(Module *module, const char *text) { return json_string(as_unicode(module, text)); }

static json_t *describe_port(Module *module, const Onnx__Port *port) {
    const Onnx__Port__Dense *dense = port->type ? port->type->dense : NULL;
    json_t *shape = dense && dense->shape ? json_array() : NULL;
    for (size_t i = 0; shape && i < dense->shape->n_extents; i++) {
        const Onnx__Port__Extent *extent = dense->shape->extents[i];
        json_array_append_new(shape, extent->has_value && extent->value >= 0 ? json_integer(extent->value)
                                     : *extent->name                         ? text_of(module, extent->name)
                                                                             : json_null());
    }
    return json_pack("{s:o, s:s?, s:o?}", "name", text_of(module, port->name), "element",
                     dense ? element_name(dense->element) : NULL, "shape", shape);
}

static json_t *describe_ports(Module *module, size_t count, Onnx__Port *const *ports, const Map *left_out) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        if (!map_find_text(left_out, ports[i]->name))
            json_array_append_new(list, describe_port(module, ports[i]));
    return list;
}

// Old files list their weights among the inputs too.
static Map weights_of(Module *module, const Onnx__Graph *graph) {
    Map weights = {0};
    for (size_t i = 0; i < graph->n_initializers; i++)
        map_put_text(&module->scratch, &weights, graph->initializers[i]->name, graph);
    for (size_t i = 0; i < graph->n_sparse_initializers; i++)
        if (graph->sparse_initializers[i]->values)
            map_put_text(&module->scratch, &weights, graph->sparse_initializers[i]->values->name, graph);
    return weights;
}

// ---- External files

typedef struct {
    Module *module;
    Map seen;
    json_t *names;
} Search;

// A name that the reader would refuse is left out, and a compile says what is wrong with it.
static void search_tensor(Search *s, const Onnx__Tensor *tensor) {
    const char *name = tensor && tensor->is_external ? external_file_name(tensor) : NULL;
    if (!name || map_find_text(&s->seen, name))
        return;
    map_put_text(&s->module->scratch, &s->seen, name, tensor);
    if (is_external_file(s->module, name))
        json_array_append_new(s->names, text_of(s->module, name));
}

static void search_sparse(Search *s, const Onnx__Sparse *sparse) {
    search_tensor(s, sparse ? sparse->values : NULL);
    search_tensor(s, sparse ? sparse->indices : NULL);
}

static void search_graph(Search *s, const Onnx__Graph *graph, int depth);

static void search_attributes(Search *s, size_t count, Onnx__Attribute *const *attributes, int depth) {
    for (size_t i = 0; i < count; i++) {
        ProtobufCBinaryData inner = attributes[i]->graph;
        search_tensor(s, attributes[i]->tensor);
        search_sparse(s, attributes[i]->sparse);
        if (inner.len && depth <= MAX_NESTING)
            search_graph(s, unpack_message(s->module, &onnx__graph__descriptor, inner.data, inner.len), depth + 1);
    }
}

static void search_nodes(Search *s, size_t count, Onnx__Node *const *nodes, int depth) {
    for (size_t i = 0; i < count; i++)
        search_attributes(s, nodes[i]->n_attributes, nodes[i]->attributes, depth);
}

static void search_graph(Search *s, const Onnx__Graph *graph, int depth) {
    if (!graph)
        return;
    for (size_t i = 0; i < graph->n_initializers; i++)
        search_tensor(s, graph->initializers[i]);
    for (size_t i = 0; i < graph->n_sparse_initializers; i++)
        search_sparse(s, graph->sparse_initializers[i]);
    search_nodes(s, graph->n_nodes, graph->nodes, depth);
}

static json_t *list_external_files(Module *module, const Onnx__Model *model) {
    Search s = {module, .names = json_array()};
    search_graph(&s, model->graph, 0);
    for (size_t i = 0; i < model->n_functions; i++) {
        search_nodes(&s, model->functions[i]->n_nodes, model->functions[i]->nodes, 0);
        search_attributes(&s, model->functions[i]->n_defaults, model->functions[i]->defaults, 0);
    }
    return s.names;
}

json_t *describe_onnx(Module *module, const void *bytes, size_t size) {
    const Onnx__Model *model = unpack_model(module, bytes, size);
    if (!model)
        return NULL;
    const Onnx__Graph *graph = model->graph;
    Map weights = weights_of(module, graph);
    json_t *all = json_pack("{s:s, s:I}", "format", "onnx", "version", (json_int_t)model->version);
    json_t *metadata = json_object();
    const char *const texts[][2] = {{"producer", model->producer},
                                    {"domain", model->domain},
                                    {"description", model->description},
                                    {"graph_name", graph->name},
                                    {"graph_description", graph->description}};
    for (int i = 0; i < COUNT(texts); i++)
        json_object_set_new(all, texts[i][0], text_of(module, texts[i][1]));
    for (size_t i = 0; i < model->n_metadata; i++)
        json_object_set_new(metadata, as_unicode(module, model->metadata[i]->key),
                            text_of(module, model->metadata[i]->value));
    json_object_set_new(all, "metadata", metadata);
    json_object_set_new(all, "inputs", describe_ports(module, graph->n_inputs, graph->inputs, &weights));
    json_object_set_new(all, "outputs", describe_ports(module, graph->n_outputs, graph->outputs, &(Map){0}));
    json_object_set_new(all, "external_files", list_external_files(module, model));
    return all;
}
