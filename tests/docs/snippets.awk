# Turns the C++ blocks of Markdown files into tests of the fixture in manual.h. Includes go first,
# definitions go to file scope, and the statements of each block become one test.

function at_line() { return "#line " FNR " \"" FILENAME "\"\n" $0 "\n" }

/^```cpp$/ {
  name = FILENAME "_" FNR
  gsub(/[^A-Za-z0-9]/, "_", name)
  inside = 1
  next
}
!inside { next }
/^```$/ {
  if (body ~ /;/) tests = tests "TEST_F(Manual, " name ") {\nauto snippet = [&] {\n" body "};\nEXPECT_NO_THROW(snippet());\n}\n"
  inside = 0
  body = ""
  next
}
/^#include/ { includes = includes $0 "\n"; next }
/^(struct|template|void) / { defining = 1 }
defining || /^TORCH_MODULE/ {
  definitions = definitions at_line()
  if (/^}/) defining = 0
  next
}
{ body = body at_line() }

END { printf "%s#include \"tests/docs/manual.h\"\n%s%s", includes, definitions, tests }
