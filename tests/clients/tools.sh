# shellcheck shell=bash disable=SC2034 # The variables are for the scripts that source this.
# What the test scripts share. It installs their tools on first use. Sourced from the repository's root.

peers=$PWD/target/peers
venv=$peers/venv
python=$venv/bin/python
scripts=tests/clients/python
export PYTHONDONTWRITEBYTECODE=1 GOTOOLCHAIN=auto

# So that no check waits long for a heartbeat or for the cleaner. Both brokers take these.
brisk_settings=(
    group.consumer.heartbeat.interval.ms=100
    group.consumer.min.heartbeat.interval.ms=100
    log.cleaner.backoff.ms=100
)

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
    local pins=$scripts/requirements.txt
    cmp --silent "$pins" "$venv/requirements.txt" && return
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$pins"
    cp "$pins" "$venv/requirements.txt"
}

# need_java DIRECTORY: compiles our Java programs there, and sets the commands that run them or Kafka.
need_java() {
    local program classes="$1/classes:$peers/kafka/libs/*"
    program=$(benches/kafka/install)
    "${program}c" -J-XX:TieredStopAtLevel=1 -proc:none -cp "$classes" -d "$1/classes" tests/clients/java/*.java
    java=("$program" -cp "$classes" --enable-native-access=ALL-UNNAMED -XX:TieredStopAtLevel=1
        -XX:+UseSerialGC -Xmx512M -Dorg.slf4j.simpleLogger.defaultLogLevel=error)
}

# need_jars ARTIFACT VERSION: puts that part of Kafka, and all it needs, in $peers/ARTIFACT-VERSION.
need_jars() {
    local libs=$peers/$1-$2
    [[ -d $libs ]] && return
    need mvn maven
    mvn --batch-mode --quiet --file tests/clients/java/pom.xml dependency:copy-dependencies \
        -Dpart="$1" -Dpart.version="$2" -DoutputDirectory="$libs.partial" >&2
    mv "$libs.partial" "$libs"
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

need_go_clients() {
    need_go
    go build -C tests/clients/go -buildvcs=false -o "$peers/go-clients"
}

# free_ports COUNT
free_ports() {
    "$python" -c 'import socket, sys
print(*(s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]))' "$1"
}

# format_kafka DIRECTORY NODE PORT CONTROLLER_PORT: makes server.properties and data there.
# Node 1 is the controller as well as a broker.
format_kafka() {
    local roles=broker listeners=PLAINTEXT://127.0.0.1:$3
    (($2 > 1)) || roles+=,controller listeners+=,CONTROLLER://127.0.0.1:$4
    cat >"$1/server.properties" <<END
process.roles=$roles
node.id=$2
log.dirs=$1/data
controller.quorum.voters=1@127.0.0.1:$4
controller.listener.names=CONTROLLER
listeners=$listeners
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=100
END
    "${java[@]}" kafka.tools.StorageTool format --cluster-id q1Sh-9_ISia_zwGINzRvyQ --config "$1/server.properties"
}
