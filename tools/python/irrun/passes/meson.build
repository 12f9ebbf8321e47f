foreach file : ['__init__.py', '_formulas.py', '_graph.py', '_link.py', '_plan.py', '_plugin.py', '_signatures.py']
  configure_file(input: file, output: file, copy: true, install: for_wheel, install_dir: package_dir / 'passes',
    install_tag: 'wheel')
endforeach
