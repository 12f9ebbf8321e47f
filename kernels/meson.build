clang = find_program('clang-19', 'clang', version: ['>=19', '<20'])

# The targets of passes/cpu/target.c: architecture and lanes.
template_targets = [['x86_64', 4], ['x86_64', 8], ['x86_64', 16], ['aarch64', 4]]

# The templates are left unoptimised until their constants are bound. Their functions are all inlined, so the ABI
# of a vector does not matter.
bitcode = []
foreach template : ['gemm', 'depthwise', 'winograd', 'sort']
  foreach target : template_targets
    name = '@0@-@1@'.format(target[0], target[1])
    bitcode += custom_target(input: 'cpu' / template + '_template.c', output: '@0@.@1@.bc'.format(template, name),
      depfile: '@0@.@1@.d'.format(template, name),
      command: [clang, '--target=@0@-unknown-linux-gnu'.format(target[0]), '-DLANES=@0@'.format(target[1]),
        '-std=gnu11', '-Wall', '-Wextra', '-Wno-psabi', get_option('werror') ? '-Werror' : [], '-I', meson.project_source_root(),
        '-ffreestanding', '-fno-stack-protector', '-fno-asynchronous-unwind-tables', '-fomit-frame-pointer',
        '-O2', '-Xclang', '-disable-llvm-passes', '-emit-llvm', '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
  endforeach
endforeach

embedded_files = custom_target(input: [bitcode, 'cuda/prelude.cuh', 'cuda/tiles.cuh'], output: 'embedded.c', capture: true,
  command: [find_program('embed.sh'), '@INPUT@'])
