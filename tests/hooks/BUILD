load("//tools:rules.bzl", "torchtap_test")

[
    torchtap_test(
        name = name + "_test",
        deps = ["//hooks"],
    )
    for name in [
        "allocation",
        "backward",
        "forward",
        "ready_made",
    ]
]

torchtap_test(
    name = "core_test",
    deps = ["//hooks:core"],
)

torchtap_test(
    name = "lifetime_test",
    tags = ["sanitize"],
    deps = ["//hooks"],
)

torchtap_test(
    name = "selection_test",
    deps = [
        "//hooks",
        "//tests/fuzz:parsers",
    ],
)

torchtap_test(
    name = "stock_layers_test",
    deps = [
        "//hooks",
        "//third_party:re2",
    ],
)
