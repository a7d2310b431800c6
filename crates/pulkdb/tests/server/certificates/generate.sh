#!/bin/sh
# Makes the throwaway certificates of the TLS tests. Needs OpenSSL 3.4.
# Their keys are public: trust them nowhere else.
set -eu
cd "$(dirname "$0")"

# certificate NAME [OPTION...] writes NAME.pem, with the key and the certificate.
certificate() {
  name=$1
  shift
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj "/CN=pulkdb test $name" \
    -not_before 20200101000000Z -not_after 21200101000000Z \
    -keyout "$name.pem" -out "$name.pem" "$@"
}

certificate authority
leaf="-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1"
# shellcheck disable=SC2086
{
  certificate server $leaf -CA authority.pem
  certificate client $leaf -CA authority.pem
  certificate stranger $leaf
}
openssl x509 -in authority.pem -out authority.pem
