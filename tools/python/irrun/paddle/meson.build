foreach file : ['__init__.py', '__main__.py', '_compiled.py', '_config.py', '_config_calls.py', '_conversion.py',
    '_enums.py', '_handles.py', '_modules.py', '_precision.py', '_predictor.py', '_process.py', '_profile.py',
    '_source.py', '_stubs.py', '_tensor.py', 'inference.py']
  configure_file(input: file, output: file, copy: true, install: for_wheel, install_dir: package_dir / 'paddle',
    install_tag: 'wheel')
endforeach
subdir('search_path')
