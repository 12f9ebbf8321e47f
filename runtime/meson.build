runtime_sources = files(
  'caches.c', 'constants.c', 'context.c', 'cpu.c', 'dlpack.c', 'error.c', 'inputs.c', 'interface.c', 'interpreter.c',
  'launch.c', 'memory.c', 'model.c', 'moves.c', 'outputs.c', 'pool.c', 'stopping.c', 'tensor.c', 'trace.c', 'validate.c',
)
if with_cuda
  runtime_sources += files(
    'cuda/calls.c', 'cuda/cublas.c', 'cuda/cudnn_calls.c', 'cuda/cudnn_conv.c', 'cuda/cudnn_rnn.c', 'cuda/driver.c',
    'cuda/gpu.c', 'cuda/graphs.c', 'cuda/libraries.c', 'cuda/plan_log.c', 'cuda/queue.c', 'cuda/segments.c', 'cuda/tune.c',
  )
else
  runtime_sources += files('no_cuda.c')
endif
# Only what irrun.h declares is exported.
libirrun = both_libraries('irrun', runtime_sources, include_directories: root, dependencies: [cuda_headers, libm, threads],
  gnu_symbol_visibility: 'hidden', link_args: library_link_args, kwargs: as_library)
runtime = declare_dependency(link_with: libirrun.get_static_lib(), include_directories: root, dependencies: [libm, threads])

# What irrun and the compiler share. minizip is static, so that irrun needs only the C library where it is deployed.
io_needs = [base, runtime, dependency('minizip', static: true), dependency('zlib', static: true)]
io = declare_dependency(dependencies: io_needs, link_with: static_library('io', 'io/cli.c', 'io/feeds.c', 'io/npy.c',
  'io/npz.c', 'io/whole_file.c', dependencies: io_needs))
