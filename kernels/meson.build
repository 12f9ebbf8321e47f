kernels_sources = files('cpu/decoding.c', 'cpu/depthwise.c', 'cpu/dots.c', 'cpu/extreme.c', 'cpu/gemm.c', 'cpu/grouped.c',
  'cpu/planar.c', 'cpu/sort.c', 'cpu/sparse.c', 'cpu/winograd.c',
  'cuda/attention.c', 'cuda/decoding.c', 'cuda/libraries.c', 'cuda/product.c', 'cuda/rows.c', 'cuda/sort.c',
  'cuda/tiled_conv.c')
templates = {
  'depthwise_template': 'cpu/depthwise_template.c',
  'dots_template': 'cpu/dots_template.c',
  'gemm_template': 'cpu/gemm_template.c',
  'sort_across_template': 'cpu/sort_across_template.c',
  'sort_leaders_template': 'cpu/sort_leaders_template.c',
  'sort_template': 'cpu/sort_template.c',
  'extreme_template': 'cpu/extreme_template.c',
  'grouped_template': 'cpu/grouped.c',
  'sparse_template': 'cpu/sparse.c',
  'winograd_template': 'cpu/winograd_template.c',
  'own_prelude': 'cpu/own_prelude.h',
  'cuda_prelude': 'cuda/prelude.cuh',
  'cuda_order': 'cuda/order.cuh',
  'cuda_staging': 'cuda/staging.cuh',
  'decoding_template': 'cuda/decoding.cuh',
  'attention_template': 'cuda/attention.cuh',
  'product_template': 'cuda/product.cuh',
  'tiled_conv_template': 'cuda/tiled_conv.cuh',
}

embed = find_program('embed.sh')
clang = find_program('clang-19', 'clang', version: ['>=19', '<20'])
foreach name, file : templates
  kernels_sources += custom_target(input: file, output: name + '.c', capture: true, env: {'CLANG': clang.full_path()},
    depfile: name + '.d', command: [embed, name, '@INPUT@', '-Wall', '-Wextra', '-Wno-unused-parameter',
      get_option('werror') ? '-Werror' : [], '-I', meson.project_source_root(), '-MD', '-MF', '@DEPFILE@'])
endforeach
install_data('embed.sh', rename: 'irc-embed', install_dir: get_option('bindir'))
