foreach file : ['__init__.py', 'options.py', 'session.py']
  configure_file(input: file, output: file, copy: true, install: for_wheel, install_dir: package_dir / 'onnx',
    install_tag: 'wheel')
endforeach
