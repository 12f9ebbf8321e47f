foreach file : ['__init__.py', 'paddle.py', 'paddlepaddle.egg-info']
  configure_file(input: file, output: file, copy: true, install: for_wheel,
    install_dir: package_dir / 'paddle/search_path', install_tag: 'wheel')
endforeach
