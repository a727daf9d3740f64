load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:hooks_users"])

torchtap_library(
    name = "backward",
    srcs = ["backward.cc"],
    hdrs = ["backward.h"],
    deps = [
        ":gradient_tap",
        "//hooks:call",
        "//hooks/intercept:frame",
        "//hooks/intercept:table",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "gradient_tap",
    srcs = ["gradient_tap.cc"],
    hdrs = ["gradient_tap.h"],
    deps = [
        "//third_party:abseil",
        "//third_party:torch",
    ],
)
