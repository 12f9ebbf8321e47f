# Each program, its model, and how it is linked.
api_tests = {
  'api': ['api_model', ['-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=mmap64']],
  'bindings': ['cache_model', []],
}
foreach name, parts : api_tests
  model = custom_target(input: parts[0] + '.ir', output: parts[0] + '.bin',
    command: [irc, '@INPUT@', '--target', with_cuda ? 'cpu,cuda:sm_90' : 'cpu', '-o', '@OUTPUT@'])
  program = executable('test_' + name, 'test_@0@.c'.format(name), dependencies: [cmocka, runtime], link_args: parts[1])
  test(name, program, args: [model, 'cpu'], suite: 'unit', timeout: 300)
  if with_cuda
    test(name + '-on-simgpu', program, args: [model, 'cuda'], depends: stand_ins, suite: 'unit', timeout: 300,
      env: {'LD_LIBRARY_PATH': meson.project_build_root() / 'test/simgpu'})
  endif
endforeach
if with_cuda
  model = custom_target(input: 'failing_model.ir', output: 'failing_model.bin',
    command: [irc, '@INPUT@', '--target', 'cuda:sm_90', '--products', 'libraries', '-o', '@OUTPUT@'])
  foreach name : ['failures', 'threads']
    test('gpu-' + name,
      executable('test_gpu_' + name, 'test_gpu_@0@.c'.format(name), link_with: sim_driver, export_dynamic: true,
        dependencies: [cmocka, runtime, cuda_headers]),
      args: model, depends: stand_ins, suite: 'unit', timeout: 600,
      env: {'LD_LIBRARY_PATH': meson.project_build_root() / 'test/simgpu'})
  endforeach
endif
test('dim', executable('test_dim', 'test_dim.c', dependencies: [cmocka, compiler]), suite: 'unit', timeout: 300)
test('pool', executable('test_pool', 'test_pool.c', dependencies: [cmocka, runtime]), suite: 'unit', timeout: 300)
