# The stand-in driver. It runs only where it is built, so its lane loops may use all of this CPU.
sim_driver = shared_library('cuda',
  files('driver.c', 'graphs.c', 'memory.c', 'modules.c', 'races.c', 'streams.c',
    'ptx/access.c', 'ptx/decode.c', 'ptx/lanes.c', 'ptx/matrix.c', 'ptx/parse.c', 'ptx/run.c'),
  soversion: '1',
  include_directories: root,
  c_args: ['-O3', '-ffp-contract=off', '-fno-math-errno', '-fno-trapping-math', '-fno-semantic-interposition',
    cc.get_supported_arguments('-march=native')],
  # It stays loaded after dlclose, to report at exit.
  link_args: ['-Wl,-z,nodelete', '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  dependencies: [cuda_headers, libm, threads])

sim_nvrtc = cc.find_library('nvrtc', dirs: get_option('toolkit_dir') / 'lib64')
foreach name : ['arithmetic', 'rules']
  test('simgpu-' + name,
    executable('test_' + name, 'selftest' / name + '.c', 'selftest/common.c', include_directories: root,
      c_args: '-ffp-contract=off', link_with: sim_driver, build_rpath: get_option('toolkit_dir') / 'lib64',
      dependencies: [cuda_headers, libm, sim_nvrtc, cmocka]),
    suite: 'simgpu', timeout: 300)
endforeach

subdir('libraries')
sim_library_options = {'include_directories': root, 'c_args': ['-O3'] + sim_cudnn_args, 'link_with': sim_driver,
  'dependencies': [cuda_headers, libm, threads]}
sim_cublas = shared_library('cublasLt', sim_cublas_sources, soversion: '13', kwargs: sim_library_options)
sim_cudnn = shared_library('cudnn', sim_cudnn_sources, soversion: '9', kwargs: sim_library_options)
test('simgpu-libraries',
  executable('test_libraries', 'libraries/libraries_test.c', link_with: [sim_driver, sim_cublas],
    dependencies: [runtime, cuda_headers, cmocka]),
  env: {'LD_LIBRARY_PATH': meson.current_build_dir()}, depends: sim_cudnn, suite: 'simgpu', timeout: 300)
