hosts:
  a:
    llama_cpp: {ref: b1}
    services:
      chat: {model: "o/m:Q8_0", mmproj: true, workers: [b]}
  b:
    services:
      odd: {model: {file: odd.gguf}, memory: 1 GiB, llama_cpp: {archive: source.tar.gz}}
links:
  - hosts: [a, b]
