# yaml-language-server: $schema=../schemas/config.schema.json
# One program on the best OpenCL device.
programs:
  blas: {sources: [kernels/saxpy.cl]}
