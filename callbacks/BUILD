load("//tools:rules.bzl", "torchtap_public")

package(default_visibility = ["//:callbacks_users"])

torchtap_public(
    name = "callbacks",
    deps = [
        ":core",
        "//callbacks/loop:interposed_calls",
        "//hooks",
    ],
)

# The same API on //hooks:core, without interposition.
torchtap_public(
    name = "core",
    hdrs = ["callbacks.h"],
    deps = [
        "//callbacks/diagnosis",
        "//callbacks/loop",
        "//callbacks/recorders",
        "//callbacks/training",
        "//callbacks/training/checkpoints",
        "//callbacks/watch",
        "//hooks:core",
        "//records/formats:record_file",
        "//records/formats:tensorboard",
        "//records/page",
        "//records/stats",
    ],
)

# tt::watch alone, through "torchtap/callbacks/watch/watch.h". It builds sooner than all callbacks.
torchtap_public(
    name = "watch",
    deps = [
        "//callbacks/loop:interposed_calls",
        "//callbacks/watch",
        "//hooks/intercept:interposition",
    ],
)
