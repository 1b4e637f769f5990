# yaml-language-server: $schema=../schemas/config.schema.json
# Two stages of a pipeline, each on a device of its own. With one device it is an error.
devices:
  first: {}   # the best
  second: {}  # the best of the rest

contexts:
  front: {devices: [first]}
  back: {devices: [second]}

programs:
  blas:
    context: front
    sources: [kernels/saxpy.cl, kernels/saxpy.cu]
  filters:
    context: back
    sources: [kernels/smooth.cl, kernels/smooth.cu]
    include_dirs: [kernels/include]
    defines: {RADIUS: 1}

handles:
  solver: {program: blas}
  smoother: {program: filters}
