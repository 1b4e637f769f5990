# The guided filter's environment. To force an API, keep only that one in the list.
platforms:
  main: {api: [cuda, opencl]}

queues:
  first: {}
  second: {}

programs:
  filters:
    opencl: {sources: [kernels/filters.cl]}
    cuda: {sources: [kernels/filters.cu]}

handles:
  guided: {queues: [first, second], program: filters}
