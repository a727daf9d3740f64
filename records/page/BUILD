load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:records_users"])

torchtap_library(
    name = "page",
    srcs = [
        "html.cc",
        "internal/charts.cc",
        "internal/svg.cc",
    ],
    hdrs = [
        "html.h",
        "internal/charts.h",
        "internal/svg.h",
    ],
    deps = [
        "//base:messages",
        "//base:replace_file",
        "//records:series",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)
