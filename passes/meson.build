passes_sources = files(
  'affine.c', 'boxes.c', 'coding.c', 'exactness.c', 'groups.c', 'inlining.c', 'kept.c', 'manager.c', 'needs.c', 'packing.c',
  'patterns.c', 'pipeline.c', 'plugins.c', 'quantised.c', 'registry.c', 'remove_dead_code.c', 'select.c', 'target.c',
  'api/boundary.c', 'api/build_core.c', 'api/clone.c', 'api/control.c', 'api/edit.c', 'api/expr.c', 'api/python.c',
  'api/read.c', 'api/weights.c',
  'lower/choose_outputs.c', 'lower/lost_digits.c', 'lower/lower_to_core.c', 'lower/recurrences.c',
  'lower/remove_mutation.c',
  'optimise/append_in_place.c', 'optimise/choose_layouts.c', 'optimise/fold_constants.c', 'optimise/fold_scales.c', 'optimise/fuse.c',
  'optimise/hoist_invariants.c', 'optimise/make_views.c', 'optimise/merge_convs.c', 'optimise/merge_duplicates.c',
  'optimise/narrow_weights.c',
  'cpu/form_groups.c', 'cpu/quantise.c', 'cpu/round_weights.c', 'cpu/share_memory.c', 'cpu/split_reduces.c', 'cpu/tiles.c',
  'cuda/choose_places.c', 'cuda/form_chains.c', 'cuda/form_groups.c', 'cuda/fuse_attention.c', 'cuda/keep_loops.c',
  'cuda/lower_precision.c', 'cuda/merge_matmuls.c', 'cuda/ops.c', 'cuda/repeat_maps.c', 'cuda/sort_scatters.c',
  'cuda/split_attention.c', 'cuda/split_sums.c', 'cuda/tiles.c',
  'plan/api_plan.c', 'plan/assign_slots.c', 'plan/boundaries.c', 'plan/check_edits.c', 'plan/check_plan.c',
  'plan/find_buffers.c', 'plan/form_segments.c', 'plan/lower_to_instructions.c', 'plan/move_in_loops.c', 'plan/plan.c',
  'plan/read_plan.c', 'plan/reuse_in_place.c', 'plan/schedule_streams.c',
)
subdir('rules')
