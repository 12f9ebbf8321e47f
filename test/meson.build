# Building needs none of the tools that only the tests use.
cmocka = dependency('cmocka', required: false, disabler: true)

stand_ins = []
if with_cuda
  subdir('simgpu')
  stand_ins = [sim_driver, sim_cublas, sim_cudnn]
endif

llvm_tools = run_command(llvm_config, '--bindir', check: true).stdout().strip()
lit = llvm_tools / '../build/utils/lit/lit.py'
# The system's Python first: it is the one that Debian's NumPy and pytest belong to.
python = find_program('/usr/bin/python3', 'python3')
test_env = {'IRC_BUILD': meson.project_build_root(), 'PYTHONDONTWRITEBYTECODE': '1', 'OPENBLAS_NUM_THREADS': '1'}
fs = import('fs')

if cmocka.found()
  subdir('unit')
else
  test('unit', find_program('sh'), args: ['-c', 'echo "skipped: cmocka is not installed"; exit 77'], suite: 'unit')
endif

test('lit', python, env: test_env, depends: [irc, iropt], suite: 'lit', timeout: 900,
  args: [lit, '-sv', '--no-progress-bar', '--show-unsupported', '-Dllvm=' + llvm_tools, '-Dcuda=@0@'.format(with_cuda),
    meson.current_source_dir() / 'lit'])

# The longest come first, and the op cases are in three parts that can run side by side.
pytest_runs = {
  'ops-on-simgpu-O0': [files('system/test_ops.py'), '-k', 'simgpu-O0'],
  'ops-on-simgpu-O2': [files('system/test_ops.py'), '-k', 'simgpu-O2'],
  'ops': [files('system/test_ops.py'), '-k', 'not simgpu'],
}
foreach name : ['other_cpus', 'gpu', 'gpu_cliffs', 'gpu_costs', 'gpu_kernels', 'gpu_kit',
  'gpu_plans', 'first_look', 'stored_weights', 'precision', 'narrow_weights', 'cpu_precision', 'fourier',
  'check', 'failed_runs', 'commands', 'compiler_library', 'extensions', 'debugging', 'formats', 'library', 'limits',
  'loops', 'math', 'names', 'numpy_files', 'onnx', 'ordered', 'own_kernels',
  'paddle2', 'paddle_files', 'passes', 'measure', 'plugins',
  'printed_weights', 'products', 'random', 'rounding_rule', 'rules', 'run_time_choices', 'state', 'threads', 'tiles', 'winograd']
  pytest_runs += {name: files('system/test_@0@.py'.format(name))}
endforeach
pytest_runs += {'structure': meson.current_source_dir() / 'structure'}
if python_headers.found()
  pytest_runs += {'python': meson.current_source_dir() / 'python'}
else
  test('python', find_program('sh'), args: ['-c', 'echo "skipped: Python has no headers"; exit 77'], suite: 'system')
endif
if fs.is_dir('regressions')
  pytest_runs += {'regressions': meson.current_source_dir() / 'regressions'}
endif
foreach name, selection : pytest_runs
  test(name, python, args: ['-m', 'pytest', '-q', '-rs', '-p', 'no:cacheprovider', selection],
    env: test_env, depends: [irc, irrun, stand_ins], suite: 'system', timeout: 1800, priority: 1)
endforeach
subdir('faults')
subdir('fuzz')
subdir('plan')
subdir('benchmark')
