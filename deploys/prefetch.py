"""Build and download ahead of time. No service is touched."""

from sparkform.roles import (
    current_node,
    docker,
    images,
    llama_cpp,
    models,
    mods,
    platform,
    toolchain,
)

node = current_node()
platform(node)
docker(node)
toolchain(node)
llama_cpp(node, wait=False)
images(node, wait=False)
models(node)
mods(node)
