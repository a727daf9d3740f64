load("@rules_cc//cc:defs.bzl", "cc_library")

# Without a define, the file holds the right form of each mistake.
cc_library(
    name = "corrected",
    srcs = ["mistakes.cc"],
    copts = ["-O0"],
    deps = [
        "//hooks",
        "//modules",
        "//third_party:torch",
    ],
)

[
    cc_library(
        name = mistake,
        srcs = ["mistakes.cc"],
        local_defines = [mistake.upper()],
        tags = [
            "manual",
            "must_fail",
        ],
        deps = [
            "//hooks",
            "//modules",
        ],
    )
    for mistake in [
        "backward_hook",
        "forward_hook",
        "hook_point",
        "neighbours",
    ]
]
