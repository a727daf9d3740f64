load("//tools:rules.bzl", "torchtap_test")

torchtap_test(
    name = "headers_test",
    deps = [
        "//accessor",
        "//callbacks",
        "//callbacks:core",
        "//callbacks/distributed",
        "//hooks",
        "//hooks:core",
        "//modules",
    ],
)
