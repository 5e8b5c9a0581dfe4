#!/bin/sh
# A few seconds of work for programs as a distribution ships them: stripped, and without frame pointers.
# Usage: shipped.sh prepare FOLDER SCALE, and then shipped.sh PROGRAM SCALE COPIES beside FOLDER, which must be
# named `shipped`. A SCALE of 100 is the full size. The copies run side by side. RUSTC names the compiler.
set -eu
PATH=/usr/bin:/bin

prepare() {
  mkdir -p "$1/repository"
  cd "$1"
  awk -v lines="$(($2 * 15000))" 'BEGIN { for (; lines > 0; lines--) print int(rand() * 1e9), "word" int(rand() * 5000) }' >words
  cat >patterns.cc <<'END'
#include <iostream>
#include <map>
#include <regex>
int main(int, char **words) {
  std::map<std::string, bool> matches;
  for (; *words; words++) matches[*words] = std::regex_match(*words, std::regex("a+b"));
  std::cout << matches.size();
}
END
  git -C repository init -q
  for commit in $(seq 12); do
    head -n "$(($2 * 1000))" words | awk -v every="$((commit + 20))" 'NR % every' >repository/words
    git -C repository add words
    git -C repository -c user.name=bench -c user.email=bench@example.com commit -qm "Change $commit"
  done
}

run() {
  case $1 in
    python3) python3 -c "
import json, re
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
for _ in range($2):
    fib(24)
    re.findall(r'[a-z]+', json.dumps(sorted(json.loads(json.dumps([[str(n), {'n': n}] for n in range(5000)])))))" ;;
    g++) g++ -O2 -c -o "patterns-$3.o" patterns.cc ;;
    git) git -C repository log --patch --stat --patience && git -C repository blame words ;;
    sort) LC_ALL=C sort --parallel=1 -k2,2 -k1n words ;;
    xz) head -c "$(($2 * 40000))" words | xz ;;
    perl) perl -ne '$seen{$2}{$1 % 50}++ if /(\d+) (\w+)/; END { print sort map { %$_ } values %seen }' words ;;
    rustc) "$RUSTC" --edition=2024 -O -o "generic-$3" ../generic.rs ;;
    server) ../server "$(($2 * 6))" ;;
  esac >/dev/null
}

if [ "$1" = prepare ]; then
  prepare "$2" "$3"
  exit
fi
cd shipped
others=
for copy in $(seq 2 "$3"); do
  run "$1" "$2" "$copy" &
  others="$others $!"
done
run "$1" "$2" 1
for other in $others; do wait "$other"; done
