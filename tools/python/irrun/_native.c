// irrun._native: libirrun's models and contexts as Python objects, on the limited API. Names and conversions
// are left to the Python above it. _native.pyi has the signatures.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "runtime/dlpack.h"
#include "runtime/irrun.h"
#include "runtime/pool.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct {
    PyObject head;
    irc_model *model;
} Model;

typedef struct {
    PyObject head;
    Model *owner;
    irc_context *context;
    irc_tensor *inputs;
    bool *is_lent;   // for each output: it is bound to memory that lasts only as long as the caller's turn
    void **provided; // for each output: the memory that the run has had for it, until an array takes that over
    bool is_in_use;
    PyThreadState *runner; // while a run has released the GIL
} Context;

// Evaluates a call with the GIL released.
#define WITHOUT_GIL(call)                                                                                              \
    ({                                                                                                                 \
        PyThreadState *thread_ = PyEval_SaveThread();                                                                  \
        __auto_type result_ = (call);                                                                                  \
        PyEval_RestoreThread(thread_);                                                                                 \
        result_;                                                                                                       \
    })

// A message may be cut in the middle of a character, and a name may be any bytes.
static PyObject *text_of(const char *text) { return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace"); }

// Raises the exception for the error's status, and returns null.
static PyObject *raise_error(const irc_error *error) {
    PyObject *errors = PyImport_ImportModule("irrun.errors");
    PyObject *exception =
        errors ? PyObject_CallMethod(errors, "_of_status", "iN", error->status, text_of(error->message)) : NULL;
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_XDECREF(errors);
    return NULL;
}

static PyObject *none_or_error(bool ok, const irc_error *error) { return ok ? Py_NewRef(Py_None) : raise_error(error); }

static void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

// Tensors

// What an array's __array_struct__ holds. The buffer protocol is not in the limited API of Python 3.10.
typedef struct {
    int two, rank;
    char kind;
    int item_size, flags;
    Py_ssize_t *shape, *strides;
    void *data;
} ArrayInterface;

static bool refuse(irc_error *error, const char *message) {
    error->status = IRC_BAD_INPUT;
    snprintf(error->message, sizeof error->message, "%s", message);
    return false;
}

static bool from_array(const ArrayInterface *array, irc_tensor *tensor, irc_error *error) {
    static const char kinds[] = {[IRC_BOOL] = 'b', [IRC_U8] = 'u',  [IRC_I8] = 'i',   [IRC_I16] = 'i', [IRC_I32] = 'i',
                                 [IRC_I64] = 'i',  [IRC_F16] = 'f', [IRC_BF16] = 'u', [IRC_F32] = 'f', [IRC_F64] = 'f'};
    irc_dtype dtype = IRC_F64;
    while (dtype && (kinds[dtype] != array->kind || irc_dtype_size(dtype) != (size_t)array->item_size))
        dtype--;
    if (!dtype || array->rank > IRC_MAX_RANK)
        return refuse(error, "no tensor has that dtype and rank");
    *tensor = (irc_tensor){dtype, array->rank, .data = array->data};
    for (int i = 0; i < array->rank; i++)
        tensor->shape[i] = array->shape[i];
    return true;
}

// The capsule is only borrowed, so it stays its producer's to free.
static bool from_capsule(const Context *self, PyObject *capsule, bool is_written, irc_tensor *tensor,
                         irc_error *error) {
    if (PyCapsule_IsValid(capsule, NULL))
        return from_array(PyCapsule_GetPointer(capsule, NULL), tensor, error);
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        const DLManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
        return irc_tensor_from_dlpack(self->context, &managed->tensor, tensor, error);
    }
    if (!PyCapsule_IsValid(capsule, "dltensor_versioned"))
        return refuse(error, "its __dlpack__ gave no unused DLPack capsule");
    const DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (managed->major != 1)
        return refuse(error, "its version of DLPack is not 1");
    if (is_written && managed->flags & (DL_READ_ONLY | DL_IS_COPIED))
        return refuse(error, "it is read-only");
    return irc_tensor_from_dlpack(self->context, &managed->tensor, tensor, error);
}

static PyObject *raise_about(const char *role, const char *name, const irc_error *error) {
    irc_error placed = {.status = error->status};
    snprintf(placed.message, sizeof placed.message, "%s '%.200s': %.780s", role, name, error->message);
    return raise_error(&placed);
}

// As (dtype, shape).
static PyObject *type_of(const irc_tensor *tensor) {
    PyObject *shape = PyTuple_New(tensor->rank);
    for (int i = 0; shape && i < tensor->rank; i++) {
        PyObject *extent = PyLong_FromLongLong(tensor->shape[i]);
        if (!extent || PyTuple_SetItem(shape, i, extent) < 0)
            Py_CLEAR(shape);
    }
    return Py_BuildValue("iN", tensor->dtype, shape);
}

// Models

static PyObject *model_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    const char *bytes;
    Py_ssize_t size;
    int is_path, is_shared = false;
    if (!PyArg_ParseTuple(args, "y#p|p", &bytes, &size, &is_path, &is_shared))
        return NULL;
    Model *self = (Model *)PyType_GenericAlloc(type, 0);
    irc_error error;
    if (!self ||
        (self->model = WITHOUT_GIL(is_path ? (is_shared ? irc_model_open_shared : irc_model_open)(bytes, &error)
                                           : irc_model_load(bytes, (size_t)size, &error))))
        return (PyObject *)self;
    Py_DECREF(self);
    return raise_error(&error);
}

static void model_free(Model *self) {
    irc_model_close(self->model);
    free_object(&self->head);
}

// As (name, dtype, extents).
static PyObject *describe(const irc_model *model, bool is_output, int index) {
    irc_tensor type = (is_output ? irc_output_type : irc_input_type)(model, index);
    PyObject *extents = PyTuple_New(type.rank);
    for (int i = 0; extents && i < type.rank; i++) {
        PyObject *extent = type.shape[i] >= 0
                               ? PyLong_FromLongLong(type.shape[i])
                               : text_of((is_output ? irc_output_extent : irc_input_extent)(model, index, i));
        if (!extent || PyTuple_SetItem(extents, i, extent) < 0)
            Py_CLEAR(extents);
    }
    return Py_BuildValue("NiN", text_of((is_output ? irc_output_name : irc_input_name)(model, index)), type.dtype,
                         extents);
}

static PyObject *describe_all(const irc_model *model, bool is_output) {
    int count = (is_output ? irc_output_count : irc_input_count)(model);
    PyObject *all = PyTuple_New(count);
    for (int i = 0; all && i < count; i++) {
        PyObject *one = describe(model, is_output, i);
        if (!one || PyTuple_SetItem(all, i, one) < 0)
            Py_CLEAR(all);
    }
    return all;
}

static PyObject *model_interface(PyObject *self, PyObject *Py_UNUSED(args)) {
    const irc_model *model = ((Model *)self)->model;
    return Py_BuildValue("NNN", describe_all(model, false), describe_all(model, true),
                         PyBool_FromLong(irc_model_has_state(model)));
}

static PyObject *model_contents(PyObject *self, PyObject *Py_UNUSED(args)) {
    size_t size;
    const char *bytes = irc_model_bytes(((Model *)self)->model, &size);
    return PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size);
}

// Contexts

// Python runs signal handlers only on its main thread, so no other waits for the GIL. An exception ends the run.
static bool handle_signals(void *argument) {
    Context *self = argument;
    if (syscall(SYS_gettid) != getpid())
        return true;
    PyEval_RestoreThread(self->runner);
    bool goes_on = PyErr_CheckSignals() == 0;
    self->runner = PyEval_SaveThread();
    return goes_on;
}

// A large output is computed in memory that its array will own, which spares a copy.
static void *provide_output(void *argument, int output, size_t bytes) {
    enum { LARGE = 64 << 10, HUGE = 4 << 20, LINE = 64, PAGE = 4096 };
    char *data = bytes < LARGE ? NULL : aligned_alloc(LINE, (bytes + LINE - 1) / LINE * LINE);
    if (data && bytes >= HUGE)
        madvise(data + -(uintptr_t)data % PAGE, bytes - PAGE, MADV_HUGEPAGE); // only a hint
    return ((Context *)argument)->provided[output] = data;
}

static PyObject *context_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *model_type = PyObject_GetAttrString(PyType_GetModule(type), "Model"), *owner;
    irc_options options = {0};
    int uses_graph, tunes;
    bool ok = model_type &&
              PyArg_ParseTuple(args, "O!iiippKnd", model_type, &owner, &options.device, &options.gpu, &options.threads,
                               &uses_graph, &tunes, &options.seed, &options.memory_limit, &options.timeout);
    Py_XDECREF(model_type);
    Context *self = ok ? (Context *)PyType_GenericAlloc(type, 0) : NULL;
    if (!self)
        return NULL;
    options.no_graph = !uses_graph;
    options.tune = tunes;
    self->owner = (Model *)Py_NewRef(owner);
    irc_error error;
    if (!(self->inputs = PyMem_Calloc((size_t)irc_input_count(self->owner->model), sizeof *self->inputs)) ||
        !(self->provided =
              (void **)PyMem_Calloc((size_t)irc_output_count(self->owner->model), sizeof *self->provided)) ||
        !(self->is_lent = PyMem_Calloc((size_t)irc_output_count(self->owner->model), sizeof *self->is_lent)))
        PyErr_NoMemory();
    else if (!(self->context = WITHOUT_GIL(irc_context_create(self->owner->model, &options, &error))))
        raise_error(&error);
    else if (!error.message[0] ||
             PyErr_WarnFormat(PyExc_RuntimeWarning, 3, "running on the CPU: %s", error.message) == 0)
        return (PyObject *)self;
    Py_DECREF(self);
    return NULL;
}

static void context_free(Context *self) {
    irc_context_destroy(self->context);
    PyMem_Free(self->inputs);
    PyMem_Free(self->is_lent);
    PyMem_Free((void *)self->provided);
    Py_DECREF(self->owner);
    free_object(&self->head);
}

// A caller's turn is a `with` block. It begins and ends in C, where no KeyboardInterrupt can leave it half done.
// A second caller is refused: waiting would hide a mix-up of state, and after a fork would never end.
static PyObject *context_enter(PyObject *object, PyObject *Py_UNUSED(args)) {
    Context *self = (Context *)object;
    if (self->is_in_use)
        return raise_error(&(irc_error){
            .message = "the context is in use by another thread, or was when this process forked; make one for each"});
    self->is_in_use = true;
    Py_RETURN_NONE;
}

static PyObject *context_exit(PyObject *object, PyObject *Py_UNUSED(args)) {
    Context *self = (Context *)object;
    for (int i = 0; i < irc_output_count(self->owner->model); i++) {
        if (self->is_lent[i])
            self->is_lent[i] = !irc_bind_output(self->context, i, NULL, 0, false, &(irc_error){0});
        free(self->provided[i]);
        self->provided[i] = NULL;
    }
    self->is_in_use = false;
    Py_RETURN_NONE;
}

static PyObject *context_run(PyObject *object, PyObject *args) {
    Context *self = (Context *)object;
    const irc_model *model = self->owner->model;
    PyObject *capsules;
    const char *wanted;
    Py_ssize_t wanted_count;
    unsigned long long stream;
    if (!PyArg_ParseTuple(args, "O!y#K", &PyList_Type, &capsules, &wanted, &wanted_count, &stream))
        return NULL;
    if (PyList_Size(capsules) != irc_input_count(model) || (wanted_count && wanted_count != irc_output_count(model)))
        return PyErr_Format(PyExc_ValueError, "the counts of inputs and outputs are not the model's");
    irc_error error;
    for (int i = 0; i < irc_input_count(model); i++) {
        PyObject *capsule = PyList_GetItem(capsules, i);
        self->inputs[i].dtype = 0;
        if (capsule != Py_None && !from_capsule(self, capsule, false, &self->inputs[i], &error))
            return raise_about("input", irc_input_name(model, i), &error);
    }
    irc_select_outputs(self->context, wanted_count ? (const bool *)wanted : NULL);
    irc_follow_stream(self->context, (void *)(uintptr_t)stream); // NOLINT(performance-no-int-to-ptr)
    irc_poll(self->context, handle_signals, self);
    irc_provide_outputs(self->context, provide_output, self);
    self->runner = PyEval_SaveThread();
    bool ok = irc_run(self->context, self->inputs, &error);
    PyEval_RestoreThread(self->runner);
    return PyErr_Occurred() ? NULL : none_or_error(ok, &error);
}

static PyObject *context_output_type(PyObject *self, PyObject *number) {
    int index;
    if (!PyArg_Parse(number, "i", &index))
        return NULL;
    irc_tensor value = irc_output(((Context *)self)->context, index);
    return type_of(&value);
}

static void free_provided(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, NULL)); }

// As (an object that owns the memory, its address); None if the output lies elsewhere.
static PyObject *context_take_output(PyObject *object, PyObject *number) {
    Context *self = (Context *)object;
    int index;
    if (!PyArg_Parse(number, "i", &index))
        return NULL;
    irc_tensor value = irc_output(self->context, index);
    if (!value.data || value.data != self->provided[index])
        Py_RETURN_NONE;
    PyObject *owner = PyCapsule_New(self->provided[index], NULL, free_provided);
    self->provided[index] = owner ? NULL : self->provided[index];
    return Py_BuildValue("NK", owner, (unsigned long long)(uintptr_t)value.data);
}

// Reads the arguments (index of an output, capsule).
static bool take_target(const Context *self, PyObject *args, int *index, irc_tensor *target) {
    PyObject *capsule;
    irc_error error;
    *target = (irc_tensor){0};
    if (!PyArg_ParseTuple(args, "iO", index, &capsule))
        return false;
    const char *name = irc_output_name(self->owner->model, *index);
    if (!name)
        return PyErr_Format(PyExc_IndexError, "there is no output %d", *index);
    return from_capsule(self, capsule, true, target, &error) || raise_about("the memory for output", name, &error);
}

static PyObject *context_copy_output(PyObject *object, PyObject *args) {
    // Taking the GIL back may mean waiting for another thread, which is worth it only for a long copy.
    enum { LONG_COPY = 1 << 20 };
    irc_context *context = ((Context *)object)->context;
    int index;
    irc_tensor target;
    irc_error error;
    if (!take_target((Context *)object, args, &index, &target))
        return NULL;
    size_t bytes = irc_tensor_bytes(&target);
    return none_or_error(bytes < LONG_COPY
                             ? irc_copy_output(context, index, (void *)target.data, bytes, &error)
                             : WITHOUT_GIL(irc_copy_output(context, index, (void *)target.data, bytes, &error)),
                         &error);
}

static PyObject *context_bind(PyObject *object, PyObject *args) {
    Context *self = (Context *)object;
    int index;
    irc_tensor target;
    irc_error error;
    if (!take_target(self, args, &index, &target))
        return NULL;
    self->is_lent[index] = true;
    return irc_bind_output(self->context, index, (void *)target.data, irc_tensor_bytes(&target), target.on_gpu, &error)
               ? type_of(&target)
               : raise_error(&error);
}

static PyObject *context_feed_back(PyObject *self, PyObject *args) {
    int output, input;
    irc_error error;
    if (!PyArg_ParseTuple(args, "ii", &output, &input))
        return NULL;
    return none_or_error(irc_feed_back(((Context *)self)->context, output, input, &error), &error);
}

static PyObject *context_reset(PyObject *self, PyObject *Py_UNUSED(args)) {
    irc_reset_state(((Context *)self)->context);
    Py_RETURN_NONE;
}

static PyObject *context_release_memory(PyObject *self, PyObject *Py_UNUSED(args)) {
    irc_release_memory(((Context *)self)->context);
    Py_RETURN_NONE;
}

static PyObject *context_cancel(PyObject *self, PyObject *Py_UNUSED(args)) {
    irc_cancel(((Context *)self)->context);
    Py_RETURN_NONE;
}

static PyObject *context_memory_used(PyObject *self, PyObject *Py_UNUSED(args)) {
    return PyLong_FromSize_t(irc_memory_used(((Context *)self)->context));
}

static PyObject *context_is_on_gpu(PyObject *self, PyObject *Py_UNUSED(args)) {
    return PyBool_FromLong(irc_context_device(((Context *)self)->context) == IRC_DEVICE_CUDA);
}

// The module

static PyObject *usable_cores(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(args)) {
    return PyLong_FromLong(irc_usable_cores());
}

static PyMethodDef functions[] = {{"usable_cores", usable_cores, METH_NOARGS, NULL}, {0}};

static PyMethodDef model_methods[] = {
    {"interface", model_interface, METH_NOARGS, NULL}, {"contents", model_contents, METH_NOARGS, NULL}, {0}};

static PyMethodDef context_methods[] = {{"__enter__", context_enter, METH_NOARGS, NULL},
                                        {"__exit__", context_exit, METH_VARARGS, NULL},
                                        {"run", context_run, METH_VARARGS, NULL},
                                        {"output_type", context_output_type, METH_O, NULL},
                                        {"take_output", context_take_output, METH_O, NULL},
                                        {"copy_output", context_copy_output, METH_VARARGS, NULL},
                                        {"bind", context_bind, METH_VARARGS, NULL},
                                        {"feed_back", context_feed_back, METH_VARARGS, NULL},
                                        {"reset", context_reset, METH_NOARGS, NULL},
                                        {"release_memory", context_release_memory, METH_NOARGS, NULL},
                                        {"cancel", context_cancel, METH_NOARGS, NULL},
                                        {"memory_used", context_memory_used, METH_NOARGS, NULL},
                                        {"is_on_gpu", context_is_on_gpu, METH_NOARGS, NULL},
                                        {0}};

static bool add_type(PyObject *module, const char *name, int size, newfunc create, void *destroy,
                     PyMethodDef *methods) {
    PyType_Slot slots[] = {{Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};
    PyObject *type = PyType_FromModuleAndSpec(module, &(PyType_Spec){name, size, 0, Py_TPFLAGS_DEFAULT, slots}, NULL);
    bool ok = type && PyModule_AddType(module, (PyTypeObject *)type) == 0;
    Py_XDECREF(type);
    return ok;
}

static int fill_module(PyObject *module) {
    return add_type(module, "irrun._native.Model", sizeof(Model), model_new, model_free, model_methods) &&
                   add_type(module, "irrun._native.Context", sizeof(Context), context_new, context_free,
                            context_methods)
               ? PyModule_AddStringConstant(module, "version", irc_version())
               : -1;
}

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef_Slot slots[] = {{Py_mod_exec, fill_module}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "irrun._native", .m_methods = functions,
                                     .m_slots = slots};
    return PyModuleDef_Init(&definition);
}
