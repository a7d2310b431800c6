#!/bin/bash
# Starts the server as the official mongo image does: as the user mongodb, on every address, and, if the
# data directory is new, after creating the root user and running the scripts in /docker-entrypoint-initdb.d.
set -Eeuo pipefail
shopt -s nullglob

# The arguments that pulkdb-health gives the shell, one a line. It is empty until the real server starts.
readonly HEALTH_ARGUMENTS=/dev/shm/pulkdb-health

fail() {
    echo >&2 "error: $*"
    exit 1
}

# Prints an option's value, whether a flag or the configuration file set it.
setting() {
    sed -n -E "s/^$1: \"?([^\"]*)\"?\$/\1/p" <<<"$settings"
}

# Exports the variable named $1, from the file that $1_FILE names if that is set.
read_secret() {
    local file=$1_FILE value=${!1:-}
    if [[ -n ${!file:-} ]]; then
        [[ -z $value ]] || fail "both $1 and $file are set; choose one"
        value=$(<"${!file}")
    fi
    export "$1=$value"
    unset "$file"
}

run_init_scripts() {
    # Scripts written for the official image use this.
    local mongo=(mongosh --host 127.0.0.1 --port 27017 --quiet) script
    export MONGO_INITDB_DATABASE=${MONGO_INITDB_DATABASE:-test}
    if [[ -n $MONGO_INITDB_ROOT_USERNAME ]]; then
        "${mongo[@]}" admin --eval 'void db.createUser({
            user: process.env.MONGO_INITDB_ROOT_USERNAME,
            pwd: process.env.MONGO_INITDB_ROOT_PASSWORD,
            roles: ["root"],
        })'
    fi
    for script in /docker-entrypoint-initdb.d/*; do
        # shellcheck disable=SC1090
        case $script in
        *.sh) echo "$0: running $script" && . "$script" ;;
        *.js) echo "$0: running $script" && "${mongo[@]}" "$MONGO_INITDB_DATABASE" "$script" ;;
        *) echo "$0: ignoring $script" ;;
        esac
    done
}

# Sets up a new data directory through a temporary server on loopback, without access control.
initialize() {
    local left_out='net\.|systemLog\.|processManagement\.|storage\.(engine|dbPath)|security\.(authorization|keyFile)'
    # Creating the root user needs a primary, and a replica set has none before it is initiated.
    [[ -z $MONGO_INITDB_ROOT_USERNAME ]] || left_out+='|replication\.replSet'
    init_directory=$(mktemp -d -p /dev/shm)
    sed -E "/^($left_out)/d" <<<"$settings" >"$init_directory/config"
    # Harnesses count the lines that say "Waiting for connections", this server's included.
    trap 'cat "$init_directory"/*.log </dev/null' EXIT
    mkdir -p "$data_directory"
    touch "$unfinished"
    mongod --config "$init_directory/config" --dbpath "$data_directory" --fork --logpath "$init_directory/server.log"
    run_init_scripts
    mongod --dbpath "$data_directory" --shutdown
    trap - EXIT
    cat "$init_directory/server.log"
    rm -r "$init_directory" "$unfinished"
    echo 'MongoDB init process complete; ready for start up.'
}

health_arguments() {
    local host port certificate
    host=$(setting net.bindIp) port=$(setting net.port) certificate=$(setting net.tls.certificateKeyFile)
    host=${host%%,*}
    case $host in '' | '*' | 0.0.0.0) host=127.0.0.1 ;; ::) host='[::1]' ;; *:*) host="[$host]" ;; esac
    printf '%s\n' --host "$host" --port "${port:-27017}"
    if [[ $(setting net.tls.mode) == require* ]]; then
        printf '%s\n' --tls --tlsAllowInvalidCertificates --tlsCertificateKeyFile "$certificate"
    fi
}

case "${1:-mongod} ${2:--}" in
-*) set -- mongod "$@" ;;
'mongod -'* | 'pulkdb -'*) set -- mongod "${@:2}" ;;
*) exec "$@" ;;
esac
for argument; do
    case $argument in -h | --help | --version | --outputConfig | --shutdown) exec "$@" ;; esac
done

if ((EUID == 0)); then
    find /data/db /data/configdb ! -user mongodb -exec chown --no-dereference mongodb '{}' +
    exec setpriv --reuid mongodb --regid mongodb --init-groups "${BASH_SOURCE[0]}" "$@"
fi

: >"$HEALTH_ARGUMENTS"
read_secret MONGO_INITDB_ROOT_USERNAME
read_secret MONGO_INITDB_ROOT_PASSWORD
settings=$("$@" --outputConfig)
if [[ -n $MONGO_INITDB_ROOT_USERNAME && -n $MONGO_INITDB_ROOT_PASSWORD ]]; then
    set -- "$@" --auth
elif [[ -n $MONGO_INITDB_ROOT_USERNAME$MONGO_INITDB_ROOT_PASSWORD ]]; then
    fail "set both MONGO_INITDB_ROOT_USERNAME and MONGO_INITDB_ROOT_PASSWORD, or neither"
fi
[[ -n $(setting net.bindIp)$(setting net.bindIpAll) ]] || set -- "$@" --bind_ip_all

init_scripts=(/docker-entrypoint-initdb.d/*.{sh,js})
if [[ -n $MONGO_INITDB_ROOT_USERNAME ]] || ((${#init_scripts[@]} > 0)); then
    [[ -z $(setting storage.url)${PULKDB_STORAGE_URL:-} ]] ||
        fail "the root user and init scripts need a data directory; set up a PostgreSQL store through mongosh"
    data_directory=$(setting storage.dbPath)
    data_directory=${data_directory:-/data/db}
    if [[ $(setting storage.engine) =~ inMemory|ephemeralForTest ]]; then
        echo "$0: storing in a temporary directory, since users and scripts must outlive the first server"
        data_directory=$(mktemp -d)
        set -- "$@" --storageEngine sled --dbpath "$data_directory"
    fi
    unfinished=$data_directory/initialization-unfinished
    [[ ! -e $unfinished ]] || fail "an earlier initialization did not finish; empty $data_directory to try again"
    [[ -e $data_directory/pulkdb.format ]] || initialize
fi

health_arguments >"$HEALTH_ARGUMENTS"
exec "$@"
