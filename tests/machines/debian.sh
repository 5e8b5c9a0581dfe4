# shellcheck shell=bash
# Unpacks Debian's packages into a cache, and leaves the system's own as they are. It is for `source`.

# cached NAME COMMAND: prints the folder NAME of the cache. If that is missing, COMMAND runs first, in a temporary
# folder, and what it leaves in `result` there becomes NAME.
cached() {
  local folder=${XDG_CACHE_HOME:-$HOME/.cache}/perfpipe-tests/$1
  mkdir -p "${folder%/*}"
  (
    # Several guests may boot at once.
    flock 9
    [[ -d $folder ]] && exit
    rm -rf "$folder.partial"
    mkdir -p "$folder.partial/result"
    cd "$folder.partial" || exit
    "$2" >&2
    mv result "$folder"
    rm -rf "$folder.partial"
  ) 9>"$folder.lock"
  echo "$folder"
}

# Prints the mirror that this system takes Debian from. apt knows it only once it has its lists.
mirror() {
  # shellcheck disable=SC2016 # apt expands it.
  local question=(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian')
  if [[ -z $("${question[@]}") ]]; then
    if ((EUID == 0)); then apt-get -qq update; else sudo apt-get -qq update; fi >&2
  fi
  "${question[@]}" | sed -n 1p | grep . || {
    echo "${0##*/}: apt knows no mirror of Debian on this system" >&2
    return 1
  }
}

apt_options=(-qq -o APT::Sandbox::User="$(id -un)")

# use_release RELEASE ARCHITECTURE [deb-src]: makes the functions below take from there, as if nothing were installed.
use_release() {
  local address
  address=$(mirror)
  mkdir -p apt/{lists/partial,cache/archives/partial}
  echo "${3:-deb} [arch=$2 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $address $1 main" >apt/sources.list
  : >apt/status
  apt_options+=(-o "APT::Architecture=$2" -o "APT::Architectures=$2" -o "Dir::Etc::sourcelist=$PWD/apt/sources.list"
    -o Dir::Etc::sourceparts=/nonexistent -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::State::status=$PWD/apt/status"
    -o "Dir::Cache=$PWD/apt/cache" -o Acquire::Languages=none -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false)
  apt-get "${apt_options[@]}" update
}

# unpack FOLDER PACKAGE...: unpacks the packages and all that they depend on, after use_release.
unpack() {
  local package
  apt-get "${apt_options[@]}" install --yes --download-only --no-install-recommends "${@:2}" >/dev/null
  for package in apt/cache/archives/*.deb; do dpkg-deb --extract "$package" "$1"; done
}

# take_kernel ARCHITECTURE FILE: copies the newest kernel for virtual machines to FILE.
take_kernel() {
  local package
  package=$(apt-cache "${apt_options[@]}" search --names-only "^linux-image-[0-9].*-cloud-$1-unsigned\$" |
    cut -d' ' -f1 | sort -V | tail -n1)
  apt-get "${apt_options[@]}" download "${package:?apt knows no kernel for $1}"
  dpkg-deb --fsys-tarfile linux-image-*.deb | tar --extract --to-stdout --wildcards './boot/vmlinuz-*' >"$2"
}
