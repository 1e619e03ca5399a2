#!/bin/bash
# Checks that a library shares nothing with its host but the C ABI.
set -euo pipefail
library=$1

fail() {
  echo "$library $*" >&2
  exit 1
}

exported=$(nm --dynamic --defined-only --just-symbols "$library")
imported=$(nm --dynamic --undefined-only --just-symbols "$library")
dynamic=$(readelf --dynamic "$library")

grep --quiet --line-regexp sirocco_compile <<<"$exported" || fail "lacks the C ABI"
if grep --invert-match '^sirocco_' <<<"$exported"; then fail "exports these symbols"; fi
if grep -iE 'absl|llvm|protobuf' <<<"$imported$dynamic"; then fail "takes these from its host"; fi
grep --quiet -E 'SONAME.*\[libsirocco\.so\.[0-9]' <<<"$dynamic" || fail "has no versioned soname"
