# Turns the C++ blocks of Markdown files into tests of the fixture in manual.h. Includes go first,
# definitions go to file scope, and the statements of each block become one test. A block marked
# "output" is what the statements before it must print, or those after it if its page has had none.

function at_line() { return "#line " FNR " \"" FILENAME "\"\n" $0 "\n" }

function end_test() {
  if (body ~ /;/) {
    tests = tests "TEST_F(Manual, " name ") {\nexpect_output([&] {\n" body "}, R\"output(" output ")output\");\n}\n"
    output = ""
  }
  body = ""
}

FNR == 1 { end_test() }
/^```cpp$/ {
  end_test()
  name = FILENAME "_" FNR
  gsub(/[^A-Za-z0-9]/, "_", name)
  inside = "code"
  next
}
/^```output$/ { inside = "output"; next }
/^```$/ { inside = "" }
inside == "output" { output = output $0 "\n" }
inside != "code" { next }
/^#include/ { includes = includes $0 "\n"; next }
/^(struct|template|void) / { defining = 1 }
defining || /^TORCH_MODULE/ {
  definitions = definitions at_line()
  if (/^}/) defining = 0
  next
}
{ body = body at_line() }

END {
  end_test()
  printf "%s#include \"tests/docs/manual.h\"\n%s%s", includes, definitions, tests
}
