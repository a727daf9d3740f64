load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:callbacks_users"])

torchtap_library(
    name = "rules",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//base/libtorch",
        "//callbacks/diagnosis:rule",
        "//records/stats:subset",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)
