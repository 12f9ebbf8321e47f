# The package is put together in the build folder too, where PYTHONPATH=build/tools/python finds it.
native = shared_module('_native', '_native.c', name_prefix: '', name_suffix: 'abi3.so',
  c_args: '-DPy_LIMITED_API=0x030a0000', dependencies: [runtime, python_headers],
  link_args: ['-Wl,--exclude-libs=ALL', for_wheel ? wheel_link_args.format('..') : []],
  install: for_wheel, install_dir: package_dir, install_tag: 'wheel')
foreach file : ['__init__.py', '__main__.py', '_cache.py', '_native.pyi', '_programs.py', '_tensors.py', 'compiler.py',
    'convert.py', 'errors.py', 'model.py', 'py.typed']
  configure_file(input: file, output: file, copy: true, install: for_wheel, install_dir: package_dir,
    install_tag: 'wheel')
endforeach
subdir('onnx')
subdir('paddle')
subdir('passes')
subdir('serve')
if not for_wheel
  custom_target(output: 'bin', command: ['ln', '-sfT', '../..', '@OUTPUT@'], build_by_default: true)
endif
