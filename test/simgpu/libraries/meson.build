# Stand-ins for cuBLASLt and cuDNN. The folder above makes the targets, so that they lie beside the driver.
sim_cublas_sources = files('cublas.c', 'support.c')
sim_cudnn_sources = files('cudnn.c', 'cudnn_execute.c', 'cudnn_rnn.c', 'real_cudnn.c', 'support.c')

# The cuDNN stand-in takes the real library's name, so it can reach that one only by its full path.
fs = import('fs')
real_cudnn = run_command(cc.cmd_array(), '-print-file-name=libcudnn.so.9', check: true).stdout().strip()
foreach folder : ['lib', 'lib64']
  if fs.is_file(get_option('toolkit_dir') / folder / 'libcudnn.so.9')
    real_cudnn = get_option('toolkit_dir') / folder / 'libcudnn.so.9'
  endif
endforeach
if not fs.is_absolute(real_cudnn)
  warning('libcudnn.so.9 is neither in toolkit_dir nor on the linker\'s path: convs will fail on the simulated GPU')
endif
driver_stub = get_option('toolkit_dir') / 'lib64/stubs/libcuda.so'
if not fs.is_file(driver_stub)
  warning(driver_stub, 'is missing: on the simulated GPU, cuDNN will hide the engines that compile at run time')
endif
sim_cudnn_args = ['-DREAL_CUDNN_FOLDER="@0@"'.format(fs.parent(real_cudnn)), '-DDRIVER_STUB="@0@"'.format(driver_stub)]
