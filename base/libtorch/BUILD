load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:base_users"])

torchtap_library(
    name = "module_access",
    srcs = ["module_access.cc"],
    hdrs = ["module_access.h"],
    deps = [
        ":private_member",
        "//base:class_name",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "private_member",
    hdrs = ["private_member.h"],
)

torchtap_library(
    name = "leaf_observers",
    srcs = ["leaf_observers.cc"],
    hdrs = ["leaf_observers.h"],
    deps = ["//third_party:torch"],
)
