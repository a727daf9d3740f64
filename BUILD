load("//tools/install:manifest.bzl", "installer")

package_group(
    name = "project",
    packages = ["//..."],
)

# A layer may be used by itself and by those after it. docs/architecture.md draws them.
LAYERS = [
    "base",
    "tree",
    "records",
    "hooks",
    "accessor",
    "modules",
    "callbacks",
]

[
    package_group(
        name = layer + "_users",
        packages = ["//%s/..." % user for user in LAYERS[index:] + [
            "benchmarks",
            "tests",
            "tools",
        ]],
    )
    for index, layer in enumerate(LAYERS)
]

filegroup(
    name = "manual",
    srcs = ["README.md"] + glob(["docs/*.md"]),
    visibility = ["//tests/docs:__pkg__"],
)

COMPONENTS = {
    "//accessor": "accessor",
    "//callbacks": "callbacks",
    "//callbacks/distributed": "distributed",
    "//callbacks/distributed:join": "join",
    "//hooks:instrumented": "hooks",
    "//modules": "modules",
    "//modules/python": "python",
    "//records": "records",
}

# The second needs NVRTC, for the fused kernel.
[
    installer(
        name = name,
        components = COMPONENTS | more,
        libraries = [
            "//callbacks/watch/launcher:libtorchtap_gate.so",
            "//callbacks/watch/launcher:libtorchtap_watcher.so",
        ],
        programs = {
            "//hooks/instrument": "torchtap-instrument",
            "//tools:report": "torchtap-report",
            "//tools:watch": "torchtap-watch",
        },
    )
    for name, more in {
        "install": {},
        "install_with_cuda": {"//records/stats/cuda": "cuda"},
    }.items()
]
