foreach file : ['__init__.py', '__main__.py', 'batching.py', 'command.py', 'data_plane.py', 'folder.py', 'grpc_api.py',
    'http_api.py', 'metrics.py', 'refusal.py', 'repository.py', 'runner.py', 'server.py', 'settings.py', 'tensors.py']
  configure_file(input: file, output: file, copy: true, install: for_wheel, install_dir: package_dir / 'serve',
    install_tag: 'wheel')
endforeach
