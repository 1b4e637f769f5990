# yaml-language-server: $schema=../schemas/config.schema.json
# What only CUDA can be told: context settings, stream priorities, templates and JIT options.
platforms:
  main: {api: cuda}

contexts:
  tuned:
    cuda:
      primary: false  # leave the context that torch and CuPy share as it is
      schedule: blocking_sync
      cache_config: prefer_l1
      limits: {stack_size: 4 KiB, malloc_heap_size: 64 MiB}

queues:
  urgent: {cuda: {priority: high}}
  background: {cuda: {priority: low, non_blocking: true}}

programs:
  filters:
    include_dirs: [kernels/include]
    defines: {RADIUS: 2}
    cuda:
      sources: [kernels/smooth.cu]
      kernels: [smooth, "smooth_as<double>"]
      options: [--use_fast_math]
      jit: {max_registers: 64}

handles:
  smoother: {queues: [urgent, background]}

profiles:
  nsight:
    programs:
      filters: {cuda: {jit: {line_info: true}}}
