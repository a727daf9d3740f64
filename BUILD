package_group(
    name = "project",
    packages = ["//..."],
)

filegroup(
    name = "manual",
    srcs = ["README.md"] + glob(["docs/*.md"]),
    visibility = ["//tests/docs:__pkg__"],
)
