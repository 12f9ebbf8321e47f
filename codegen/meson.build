# Meson's own search takes the system's default LLVM, whatever its version.
llvm_config = find_program('llvm-config-19', 'llvm-config', version: ['>=19', '<20'])
if get_option('prefer_static')
  # The system libraries that llvm-config lists are shared ones, and of them these components need only two.
  llvm_link_args = run_command(llvm_config, '--link-static', '--ldflags', '--libs', 'x86', 'aarch64', 'passes',
    'bitreader', 'linker', check: true).stdout().split()
  llvm_link_args += ['-l:libstdc++.a', '-l:libzstd.a', '-l:libz.a', '-static-libgcc', '-Wl,--gc-sections']
else
  llvm_link_args = run_command(llvm_config, '--link-shared', '--ldflags', '--libs', check: true).stdout().split()
endif
llvm = declare_dependency(
  compile_args: ['-isystem', run_command(llvm_config, '--includedir', check: true).stdout().strip()],
  link_args: llvm_link_args)

codegen_sources = files(
  'assemble.c', 'loop_nest.c', 'own_kernels.c', 'store_constants.c', 'write_model.c',
  'host/bind_template.c', 'host/borders.c', 'host/emit_dim.c', 'host/emit_expr.c', 'host/emit_group.c',
  'host/emit_loops.c', 'host/emit_map.c', 'host/emit_memory.c', 'host/emit_reduce.c', 'host/emit_rows.c',
  'host/emit_scan.c', 'host/emit_scatter.c', 'host/emit_shuffles.c', 'host/emit_sieve.c', 'host/emit_support.c',
  'host/emit_totals.c', 'host/emit_transpose.c', 'host/emit_windows.c', 'host/host_code.c', 'host/link.c',
  'host/own_code.c', 'host/space.c', 'host/split_group.c',
  'host/math/exponential.c', 'host/math/libm.c', 'host/math/operations.c', 'host/math/periodic.c',
  'cuda/own_source.c', 'cuda/source_chain.c', 'cuda/source_expr.c', 'cuda/source_factors.c', 'cuda/source_kernels.c',
  'cuda/source_ordered.c', 'cuda/warp_tiles.c',
)
codegen_sources += files(with_cuda ? 'cuda/gpu_code.c' : 'cuda/no_cuda.c')
subdir('driver')

# It is linked whole: ops and kernels register themselves, and only plugins call some functions.
compiler_needs = [base, io, llvm, dependency('jansson'), dependency('libprotobuf-c'), cuda_headers]
compiler = declare_dependency(dependencies: compiler_needs,
  link_whole: static_library('compiler', ir_sources, parser, lexer, passes_sources, kernels_sources, codegen_sources,
    dependencies: compiler_needs, c_args: '-DCUDA_ROOT="@0@"'.format(get_option('toolkit_dir'))))
near_stdin = declare_dependency(sources: '../tools/wheel/near_stdin.c', link_args: '-Wl,--wrap=stdin')
libirc = shared_library('irc', dependencies: [compiler, get_option('prefer_static') ? near_stdin : []],
  kwargs: as_library, link_args: [library_link_args,
    '-Wl,--build-id,--exclude-libs=libirrun.a,--version-script=' + meson.current_source_dir() / 'driver/exports.map'])
