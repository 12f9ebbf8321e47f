project('irc', 'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.0',
  default_options: ['c_std=gnu11', 'buildtype=release', 'warning_level=2'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DXXH_INLINE_ALL', '-DIRC_BUILT_IN', '-DIRC_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wstrict-prototypes', '-Wno-unused-parameter', language: 'c')
cc.has_header('xxhash.h', required: true)

root = include_directories('.', 'tools/include')
libm = cc.find_library('m', static: false)
threads = dependency('threads')
with_compiler = get_option('compiler')

cuda_include = ['-isystem', get_option('toolkit_dir') / 'include']
with_cuda = true
foreach header : ['cuda.h', 'nvrtc.h', 'cublasLt.h', 'cudnn.h']
  with_cuda = with_cuda and cc.has_header(header, args: cuda_include, required: get_option('cuda'))
endforeach
cuda_headers = declare_dependency(compile_args: cuda_include, dependencies: cc.find_library('dl'))

# A wheel holds what is tagged 'wheel', all of it inside the package. Its binaries look for NVIDIA's libraries where pip
# puts them, and @0@ stands for the way up to site-packages.
for_wheel = get_option('wheel')
package_dir = for_wheel ? import('python').find_installation(pure: false).get_install_dir() / 'irrun' : ''
wheel_link_args = '-Wl,-s,-rpath=$ORIGIN/@0@/nvidia/cu13/lib:$ORIGIN/@0@/nvidia/cudnn/lib'
library_dir = for_wheel ? package_dir / 'lib' : get_option('libdir')
# A soname changes only if a program built against it would break. In a wheel, which holds no links, it names the file.
as_library = {'soversion': '1', 'install': true}
as_library += for_wheel ? {'install_dir': library_dir, 'install_tag': 'wheel'} : {'version': '1.0.0'}
library_link_args = for_wheel ? [wheel_link_args.format('../..')] : []

# The compiler's own headers are installed too, for plugins.
own_headers = run_command('sh', '-c', 'ls ir/*.h ir/*/*.h passes/*.h passes/*/*.h codegen/*.h codegen/cuda/*.h' +
  ' | grep -v -e manager -e onnx/reader -e saved_types', env: {'LC_ALL': 'C'}, check: true).stdout().split()
linked_headers = files(own_headers, 'codegen/driver/command.h', 'runtime/io/cli.h') # irc's main calls these in libirc
own_headers += ['kernels/abi.h', 'kernels/embedded.h', 'kernels/problem.h', 'kernels/cpu/direct.h',
  'kernels/cpu/template.h', 'kernels/cpu/tile.h', 'runtime/format.h']

subdir('tools/include')
subdir('runtime')
if with_compiler
  install_data(own_headers, preserve_path: true, kwargs: for_plugins)
  subdir('ir')
  subdir('ir/paddle')
  subdir('ir/onnx')
  subdir('passes')
  subdir('kernels')
  subdir('codegen')
endif
subdir('tools')
if with_compiler and not for_wheel
  subdir('test')
endif
