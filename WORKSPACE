workspace(name = "torchtap")

load("//third_party:repositories.bzl", "nvrtc_repository", "prefix_repository")
load("//tools/toolchain:toolchain.bzl", "toolchain_repository")

prefix_repository(name = "torchtap_deps")

nvrtc_repository(
    name = "torchtap_nvrtc",
    installer = "//tools:prefix",
    installer_arguments = ["cuda"],
)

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
