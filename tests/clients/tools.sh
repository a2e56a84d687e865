# shellcheck shell=bash
# Installs, on first use, what the test scripts need. Sourced from the repository's root.

peers=$PWD/target/peers
venv=$peers/venv
export PYTHONDONTWRITEBYTECODE=1 GOTOOLCHAIN=auto

apt_install() {
    local root=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || root=(sudo "${root[@]}")
    "${root[@]}" apt-get update -qq
    "${root[@]}" apt-get install -qq --no-install-recommends ca-certificates "$@"
}

# need PROGRAM PACKAGE: installs the package if the program is missing.
need() {
    command -v "$1" >/dev/null || apt_install "$2"
}

need_python() {
    local pins=tests/clients/python/requirements.txt
    cmp --silent "$pins" "$venv/requirements.txt" && return
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$pins"
    cp "$pins" "$venv/requirements.txt"
}

need_go() {
    need go golang-go
    # From 1.21, Go fetches the toolchain that go.mod asks for. Debian 12's Go needs help.
    [[ -n $(go env GOTOOLCHAIN) ]] && return
    if [[ ! -d $peers/go ]]; then
        local toolchain
        toolchain=golang.org/toolchain@v0.0.1-go1.26.8.linux-$(go env GOARCH)
        mkdir -p "$peers"
        go mod download "$toolchain"
        cp -rT --no-preserve=mode "$(go env GOMODCACHE)/$toolchain" "$peers/go.partial"
        chmod -R +x "$peers/go.partial"/{bin,pkg/tool}
        mv "$peers/go.partial" "$peers/go"
    fi
    PATH=$peers/go/bin:$PATH
}
