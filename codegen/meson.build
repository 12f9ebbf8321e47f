# Meson's own search takes the system's default LLVM, whatever its version.
llvm_config = find_program('llvm-config-19', 'llvm-config', version: ['>=19', '<20'])
if get_option('prefer_static')
  # The system libraries that llvm-config lists are shared ones, and of them these components need only two.
  llvm_link_args = run_command(llvm_config, '--link-static', '--ldflags', '--libs', 'x86', 'aarch64', 'passes',
    'bitreader', 'linker', check: true).stdout().split()
  llvm_link_args += ['-l:libstdc++.a', '-l:libzstd.a', '-l:libz.a', '-static-libgcc', '-Wl,--gc-sections']
  llvm_support = static_library('llvm_support', '../tools/gpu_kit/arc4random.c')
else
  llvm_link_args = run_command(llvm_config, '--link-shared', '--ldflags', '--libs', check: true).stdout().split()
  llvm_support = []
endif
llvm = declare_dependency(
  compile_args: ['-isystem', run_command(llvm_config, '--includedir', check: true).stdout().strip()],
  link_args: llvm_link_args, link_whole: llvm_support)

codegen_sources = files('assemble.c', 'loop_nest.c', 'write_model.c', 'host/bind_template.c', 'host/emit_expr.c', 'host/emit_loops.c', 'host/emit_math.c', 'host/emit_support.c', 'host/host_code.c', 'host/link.c')
codegen_sources += with_cuda ? files('cuda/gpu_code.c', 'cuda/source_expr.c', 'cuda/source_kernels.c',
  'cuda/source_tiles.c', 'cuda/warp_tiles.c') : files('cuda/no_cuda.c')
codegen_library = static_library('codegen', codegen_sources, embedded_files, dependencies: [ir, llvm, cuda_headers],
  c_args: '-DCUDA_ROOT="@0@"'.format(get_option('toolkit_dir')))
codegen = declare_dependency(link_with: codegen_library, dependencies: [ir, llvm, threads])
