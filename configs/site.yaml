# yaml-language-server: $schema=../schemas/config.schema.json
# What a lab shares. Each person extends it, as personal.yaml does.
devices:
  worker:
    - {type: gpu}
    - {type: cpu}

queues:
  compute: {}

programs:
  filters:
    sources: [kernels/smooth.cl, kernels/smooth.cu]
    include_dirs: [kernels/include]
    defines: {RADIUS: 2, GAIN: 2.0f}

handles:
  smoother: {queues: [compute], program: filters}

profiles:
  debug:
    queues:
      compute: {profiling: true}
  cpu:
    devices:
      worker: [{type: cpu}]  # a list replaces the alternatives
