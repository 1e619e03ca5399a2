#!/bin/bash
# Unpacks the source of a Debian package into ./source. It keeps its own apt
# state, so it needs neither root nor deb-src lines in the system's settings.
set -euo pipefail
package=$1

apt-cache madison "$package" |
  awk '$NF == "Packages" { sub("/", " ", $6); print "deb-src", $5, $6 }' >sources.list
if [[ ! -s sources.list ]]; then
  echo "apt does not know $package: run 'apt-get update' first" >&2
  exit 1
fi

mkdir -p lists/partial cache
apt=(apt-get -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=-
  -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache")
"${apt[@]}" update
"${apt[@]}" source --download-only "$package"
dpkg-source --extract ./*.dsc source
