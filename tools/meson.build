placed = {'install': true}
placed_link_args = []
if for_wheel
  placed += {'install_dir': package_dir / 'bin', 'install_tag': 'wheel'}
  placed_link_args += wheel_link_args.format('../..')
endif

# It takes three files from ir/ that need nothing else, so that it builds without the compiler too.
irrun = executable('irrun', 'irrun/elements.c', 'irrun/info.c', 'irrun/main.c', 'irrun/make_up.c', 'irrun/measure.c', 'irrun/profile.c',
  'irrun/summary.c', '../ir/dtype.c', '../ir/report.c', '../ir/support.c',
  link_args: placed_link_args, dependencies: io, kwargs: placed)
if with_compiler
  # A wheel holds LLVM once, so there irc calls libirc, and loads libirrun for plugins. None on LD_LIBRARY_PATH may take
  # their place, and with link_with the rpath would be written again in the form that lets them.
  libraries = for_wheel ? [libirc, libirrun.get_shared_lib()] : []
  from_libraries = declare_dependency(dependencies: base, link_args: ['-Wl,--no-as-needed,--disable-new-dtags,-rpath=$ORIGIN/../lib',
    libirc.full_path(), libirrun.get_shared_lib().full_path()])
  # The compile cache tells one compiler from another by the build IDs of irc and libirc.
  irc = executable('irc', 'irc/main.c', dependencies: for_wheel ? from_libraries : compiler, link_depends: libraries,
    c_args: '-DIRC_INCLUDE_DIR="@0@"'.format(get_option('prefix') / get_option('includedir')),
    link_args: ['-Wl,--export-dynamic-symbol=irc_*,--build-id', placed_link_args],
    kwargs: placed)
  iropt = custom_target(output: 'iropt', command: ['ln', '-sf', 'irc', '@OUTPUT@'], depends: irc, build_by_default: true)
  install_symlink('iropt', pointing_to: 'irc', install_dir: get_option('bindir'))
  subdir('python')
endif
subdir('lib')

described = {'irrun': [irrun, 'run a model that irc has compiled']}
if with_compiler
  described += {'irc': [irc, 'compile a PaddlePaddle inference model'], 'iropt': [iropt, 'run chosen passes of irc']}
endif
foreach name, parts : meson.can_run_host_binaries() and not for_wheel ? described : {}
  custom_target(output: name + '.1', command: [find_program('man_page.sh'), parts[0].full_path(), parts[1]],
    depends: parts[0], capture: true, install: true, install_dir: get_option('mandir') / 'man1')
endforeach
