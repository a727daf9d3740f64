workspace(name = "torchtap")

load("//third_party:repositories.bzl", "prefix_repository")
load("//tools/toolchain:toolchain.bzl", "toolchain_repository")

prefix_repository(name = "torchtap_deps")

toolchain_repository(name = "torchtap_toolchain")

# Bazel's built-in workspace would download these three.
[
    local_repository(
        name = name,
        path = "third_party/offline/" + name,
    )
    for name in [
        "bazel_skylib",
        "rules_cc",
        "rules_python",
    ]
]
